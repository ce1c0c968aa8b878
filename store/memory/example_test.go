package memory_test

import (
	"context"
	"fmt"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/store/memory"
)

func Example() {
	engine, err := hookretry.New(hookretry.Config{Store: memory.New()})
	if err == nil {
		fmt.Println(engine.Publish(context.Background(), hookretry.Event{ID: "order-1", Type: "order.paid"}))
	}
	// Output: {order-1 false [] 0} <nil>
}
