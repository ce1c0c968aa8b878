package store_test

import (
	"fmt"

	"github.com/hookretry/hookretry/store"
)

func ExampleSecret() {
	secret := store.Secret("hunter2")
	fmt.Printf("%v %q %s\n", secret, secret, secret.Reveal())
	// Output: [redacted] [redacted] hunter2
}
