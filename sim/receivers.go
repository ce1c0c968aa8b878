package sim

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/hookretry/hookretry"
)

// Receiver computes the response to each request that an endpoint is sent.
type Receiver func(*Call) Answer

// Call is the request that a Receiver is called with.
type Call struct {
	hookretry.Request
	// At is the simulated arrival time.
	At time.Duration
	// Number counts the requests to this endpoint from 1, and InSecond those in the current second.
	Number, InSecond int
	// Rand is this endpoint's own generator, seeded from Config.Seed and the endpoint's id.
	Rand *rand.Rand

	// runContext is the context of the current run, and nil in a Call that the application constructs.
	runContext context.Context //nolint:containedctx // A Call is request-scoped, and Receiver has no context parameter.
}

// Answer is the result of a Receiver: a response or an error, and its latency.
type Answer struct {
	hookretry.Response
	Err error
	// Latency takes simulated time and occupies a slot. At or above Policy.Timeout, the attempt times out.
	Latency time.Duration
}

// Status returns an Answer with that status code and no latency.
func Status(code int) Answer { return Answer{Response: hookretry.Response{StatusCode: code}} }

// Healthy responds with 200.
func Healthy() Receiver { return Script() }

// Dead refuses every connection.
func Dead() Receiver { return Down(0, math.MaxInt64, nil) }

// Hanging never responds.
func Hanging() Receiver { return Slow(math.MaxInt64, nil) }

// Script responds with each of statuses in order, and then repeats the last.
func Script(statuses ...int) Receiver {
	if len(statuses) == 0 {
		statuses = []int{http.StatusOK}
	}
	return func(c *Call) Answer { return Status(statuses[min(c.Number, len(statuses))-1]) }
}

// Down refuses connections in the interval [from, until), and otherwise delegates to next. In every
// receiver of this package, a nil next is [Healthy].
func Down(from, until time.Duration, next Receiver) Receiver {
	refused := Answer{Err: &hookretry.SendError{Kind: hookretry.KindRefused, Err: errors.New("connection refused")}}
	return overrideWhen(func(c *Call) bool { return c.At >= from && c.At < until }, refused, next)
}

// Flaky responds with 500 with probability share, from 0 to 1, and otherwise delegates to next.
func Flaky(share float64, next Receiver) Receiver {
	return overrideWhen(func(c *Call) bool { return c.Rand.Float64() < share }, Status(http.StatusInternalServerError), next)
}

// Overloaded delegates the first perSecond requests of each second to next, and responds to the rest
// with 429 and a Retry-After of 1 minute.
func Overloaded(perSecond int, next Receiver) Receiver {
	tooManyRequests := Answer{Response: hookretry.Response{StatusCode: http.StatusTooManyRequests, RetryAfter: time.Minute}}
	return overrideWhen(func(c *Call) bool { return c.InSecond > perSecond }, tooManyRequests, next)
}

// Slow adds latency to the response of next.
func Slow(latency time.Duration, next Receiver) Receiver {
	return func(c *Call) Answer {
		a := next.respond(c)
		a.Latency = min(a.Latency, math.MaxInt64-max(latency, 0)) + latency
		return a
	}
}

func overrideWhen(condition func(*Call) bool, a Answer, next Receiver) Receiver {
	return func(c *Call) Answer {
		if condition(c) {
			return a
		}
		return next.respond(c)
	}
}

func (r Receiver) respond(c *Call) Answer {
	if r == nil {
		return Status(http.StatusOK)
	}
	return r(c)
}

// receiverState holds the Receiver of an endpoint and its request counters.
type receiverState struct {
	receiver                       Receiver
	requestCount, requestsInSecond int
	second                         time.Duration
	random                         randomStream
}

func (w *World) getReceiverState(endpointID string) *receiverState {
	state := w.receivers[endpointID]
	if state == nil {
		state = &receiverState{}
		w.seedStream(&state.random, "receiver "+endpointID)
		w.receivers[endpointID] = state
	}
	return state
}
