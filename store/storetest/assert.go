package storetest

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/hookretry/hookretry/store"
)

// assertionFailure is the panic value that fails a case.
type assertionFailure struct{ error }

// catchFailure returns the failed assertion of run, or nil.
func catchFailure(run func()) (err error) {
	defer func() {
		if value := recover(); value != nil {
			failure, ok := value.(assertionFailure)
			if !ok {
				panic(value)
			}
			err = failure.error
		}
	}()
	run()
	return nil
}

func requireNoError(err error) {
	if err != nil {
		panic(assertionFailure{err})
	}
}

func requireValue[T any](value T, err error) T {
	requireNoError(err)
	return value
}

func requireOne[T any](items []T, err error) T {
	requireNoError(err)
	assertTrue(len(items) == 1, "got %d results of type %T, expected 1", len(items), items)
	return items[0]
}

func assertTrue(condition bool, format string, arguments ...any) {
	if !condition {
		requireNoError(fmt.Errorf(format, arguments...))
	}
}

func assertErrorIs(label string, actual, expected error) {
	assertTrue(errors.Is(actual, expected), "%s: got error %v, expected %v", label, actual, expected)
}

func assertEqual[T any](label string, actual, expected T) {
	if reflect.DeepEqual(actual, expected) { // Most are identical, and cmp.Diff is much slower.
		return
	}
	wholeBytes := cmp.FilterValues(func(a, b []byte) bool { return len(a)+len(b) > 0 }, cmp.Comparer(bytes.Equal))
	reveal := cmp.Transformer("Reveal", store.Secret.Reveal)
	inUTC := cmp.Comparer(func(a, b time.Time) bool { return a.Equal(b) && a.Location() == b.Location() })
	if diff := cmp.Diff(expected, actual, cmpopts.EquateEmpty(), wholeBytes, reveal, inUTC); diff != "" {
		requireNoError(fmt.Errorf("%s (-expected +actual):\n%s", label, diff))
	}
}

// assertSameElements compares actual and expected in any order.
func assertSameElements[T any](label string, actual []T, expected ...T) {
	compare := func(a, b T) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) }
	assertEqual(label, slices.SortedFunc(slices.Values(actual), compare), slices.SortedFunc(slices.Values(expected), compare))
}
