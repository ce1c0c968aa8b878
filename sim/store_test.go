package sim_test

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/sim"
	"github.com/hookretry/hookretry/store/memory"
	"github.com/hookretry/hookretry/store/sqlite"
)

func TestSimulationDoesNotModifyProductionStore(t *testing.T) {
	ctx := t.Context()
	cfg := hookretry.Config{Store: NewDatabase(t, &server, "sqlite").Open(), Retention: time.Hour}
	production := Must(hookretry.New(cfg))
	Must(production.AddEndpoint(ctx, hookretry.EndpointConfig{ID: "customer", URL: "https://receiver.example/"}))
	Must(production.Publish(ctx, hookretry.Event{Type: "order.paid"}))

	w := runWorld(t, sim.Config{Engine: cfg, Start: time.Now()}, sim.Healthy(), sim.Traffic{})
	RequireNoError(t, w.Run(ctx, 48*time.Hour))

	RequireEqual(t, "simulated deliveries", w.Summary().Delivered, 1)
	RequireEqual(t, "pending production deliveries", Must(production.Stats(ctx)).Pending, 1)
	_, err := production.Endpoint(ctx, "a")
	RequireEqual(t, "the simulated endpoint is absent from production", errors.Is(err, hookretry.ErrNotFound), true)
}

func TestSimulationDoesNotUseProductionRandOrSender(t *testing.T) {
	random, sendCount := bytes.NewReader(make([]byte, 4096)), 0
	sender := hookretry.SenderFunc(func(context.Context, hookretry.Request) (hookretry.Response, error) {
		sendCount++
		return hookretry.Response{}, nil
	})
	actual := runWorld(t, sim.Config{Engine: hookretry.Config{Rand: random, Sender: sender}}, nil, sim.Traffic{})
	RequireEqual(t, "unread bytes of Rand", random.Len(), 4096)
	RequireEqual(t, "Sender calls", sendCount, 0)
	RequireEqual(t, "timeline", actual.Timeline(), runWorld(t, sim.Config{}, nil, sim.Traffic{}).Timeline())
}

func TestNewRejectsStoreWithRecords(t *testing.T) {
	ctx, endpoint := t.Context(), hookretry.EndpointConfig{ID: "customer", Tenant: "acme", URL: "https://receiver.example/"}
	for name, addRecord := range map[string]func(*hookretry.Engine) error{
		"endpoint": func(e *hookretry.Engine) error {
			_, err := e.AddEndpoint(ctx, endpoint)
			return err
		},
		"event": func(e *hookretry.Engine) error {
			_, err := e.Publish(ctx, hookretry.Event{Type: "order.paid", Tenant: "acme"})
			return err
		},
		"audit entry of a deleted endpoint": func(e *hookretry.Engine) error {
			_, err := e.AddEndpoint(ctx, endpoint)
			return errors.Join(err, e.Disable(ctx, endpoint.ID), e.DeleteEndpoint(ctx, endpoint.ID))
		},
	} {
		for _, kind := range ListStoreKinds() {
			t.Run(name+"/"+kind, func(t *testing.T) {
				s := NewDatabase(t, &server, kind).Open()
				RequireNoError(t, addRecord(Must(hookretry.New(hookretry.Config{Store: s}))))
				_, err := sim.New(sim.Config{Store: s})
				RequireErrorContains(t, err, "sim.Config.Store", "contains endpoints, events or audit entries")
			})
		}
	}
}

func TestNewRejectsEmptyProductionStore(t *testing.T) {
	s := memory.New()
	_, err := sim.New(sim.Config{Store: s, Engine: hookretry.Config{Store: s}})
	RequireErrorContains(t, err, "same store as Config.Engine.Store")
}

func TestNewRejectsUnreadableStore(t *testing.T) {
	s := Must(sqlite.Open(t.Context(), NewDatabase(t, &server, "sqlite").Address))
	RequireNoError(t, s.Close())
	_, err := sim.New(sim.Config{Store: s})
	RequireErrorContains(t, err, "checking that Config.Store is empty")
}
