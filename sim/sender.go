package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
)

// newSender returns the engine's Sender: the simulated receivers, behind Config.WrapSender if it is set.
func (w *World) newSender() (hookretry.Sender, error) {
	s := &simulatedSender{w: w}
	next := hookretry.Sender(hookretry.SenderFunc(s.callReceiver))
	if w.cfg.WrapSender != nil {
		wrapper := w.cfg.WrapSender(next)
		if wrapper == nil {
			return nil, &hookretry.InvalidError{Field: "sim.Config.WrapSender", Problem: "returned nil"}
		}
		next = s.enforceRealTimeout(wrapper)
	} else if _, isPlain := w.cfg.Engine.Sender.(*httpsender.Sender); !isPlain && w.cfg.Engine.Sender != nil {
		cmp.Or(w.cfg.Engine.Logger, slog.Default()).Warn("sim: Config.Engine.Sender is never called; set sim.Config.WrapSender to simulate a Sender wrapper",
			"sender", fmt.Sprintf("%T", w.cfg.Engine.Sender))
	}
	s.next = next
	return s, nil
}

// simulatedSender makes an attempt at once in real time, and records how much simulated time it took.
type simulatedSender struct {
	w    *World
	next hookretry.Sender
	// mutex serializes the requests of a wrapper that makes several at once.
	mutex   sync.Mutex
	timeout time.Duration // of the current attempt
}

func (s *simulatedSender) Send(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
	entry := &s.w.currentAttempt.entry
	*entry = Entry{Kind: Attempted, Endpoint: req.EndpointID, Event: req.EventID, Delivery: req.DeliveryID, Attempt: req.Attempt}
	s.timeout = req.Timeout
	response, err := s.next.Send(ctx, req)
	if err != nil && entry.Took >= req.Timeout && (hookretry.Result{Err: err}).Kind() != hookretry.KindLocal {
		err = hookretry.ErrTimeout // as the engine classifies any error after its timeout
	}
	return response, err
}

// enforceRealTimeout cancels the context of a wrapper that blocks for the attempt's timeout in real time.
func (s *simulatedSender) enforceRealTimeout(wrapper hookretry.Sender) hookretry.SenderFunc {
	return func(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, req.Timeout, hookretry.ErrTimeout)
		defer cancel()
		response, err := wrapper.Send(ctx, req)
		if errors.Is(context.Cause(ctx), hookretry.ErrTimeout) {
			s.w.currentAttempt.entry.Took = req.Timeout
		}
		return response, err
	}
}

// callReceiver makes one request. The latencies of an attempt's requests add up, within its timeout.
func (s *simulatedSender) callReceiver(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	attempt := &s.w.currentAttempt
	now, remaining := attempt.at+attempt.entry.Took, min(s.timeout-attempt.entry.Took, cmp.Or(req.Timeout, s.timeout))
	if remaining <= 0 {
		return hookretry.Response{}, hookretry.ErrTimeout
	}
	state := s.w.getReceiverState(req.EndpointID)
	if second := now.Truncate(time.Second); second != state.second {
		state.second, state.requestsInSecond = second, 0
	}
	state.requestCount++
	state.requestsInSecond++
	attempt.requestCount++
	a := state.receiver.respond(&Call{Request: req, At: now, Number: state.requestCount, InSecond: state.requestsInSecond, Rand: &state.random.rand, runContext: ctx})
	if a.Latency >= remaining {
		attempt.entry.Took += remaining
		return hookretry.Response{}, hookretry.ErrTimeout
	}
	attempt.entry.Took += max(a.Latency, 0).Truncate(time.Microsecond)
	return a.Response, a.Err
}
