package storetest_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/memory"
	"github.com/hookretry/hookretry/store/storetest"
)

// This store commits, and then reports an error.
func ExampleFaulty() {
	s := storetest.Faulty{Store: memory.New(), Around: func(_ context.Context, method string, call func() error) error {
		return errors.Join(call(), errors.New(method+": connection lost"))
	}}
	fmt.Println(s.AddEndpoint(context.Background(), store.Endpoint{ID: "a"}, nil))
	fmt.Println(s.CountRows(context.Background(), store.EndpointQuery{}))
	// Output:
	// 0 AddEndpoint: connection lost
	// 1 <nil>
}
