package hookretry_test

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/cenkalti/backoff/v4"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/store/memory"
)

// must keeps the examples short. A real program handles the error.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newExampleEngine returns an engine with the endpoint "shop" of the tenant "acme", whose receiver
// responds with *status.
func newExampleEngine(policy hookretry.Policy, status *int) (context.Context, *hookretry.Engine) {
	ctx := context.Background()
	engine := must(hookretry.New(hookretry.Config{
		Store: memory.New(), Policy: policy, Clock: clock.NewMock(), Concurrency: 1,
		Sender: hookretry.SenderFunc(func(_ context.Context, req hookretry.Request) (hookretry.Response, error) {
			fmt.Printf("%s, attempt %d, %d secrets: %d\n", req.EventType, req.Attempt, len(req.Secrets), *status)
			return hookretry.Response{StatusCode: *status}, nil
		}),
	}))
	must(engine.AddEndpoint(ctx, hookretry.EndpointConfig{ID: "shop", Tenant: "acme", URL: "https://shop.example/hooks"}))
	return ctx, engine
}

var orderPaid = hookretry.Event{Tenant: "acme", Type: "order.paid", Body: []byte(`{"order":1}`)}

func Example() {
	ctx, mock := context.Background(), clock.NewMock()
	engine := must(hookretry.New(hookretry.Config{
		Store: memory.New(), Clock: mock,
		Sender: hookretry.SenderFunc(func(_ context.Context, req hookretry.Request) (hookretry.Response, error) {
			fmt.Println("attempt", req.Attempt, "at", mock.Now().UTC().Format("15:04"))
			return hookretry.Response{}, hookretry.ErrTimeout
		}),
	}))
	must(engine.AddEndpoint(ctx, hookretry.EndpointConfig{URL: "https://shop.example/hooks"}))
	published := must(engine.Publish(ctx, hookretry.Event{Type: "order.paid", Body: []byte(`{}`)}))

	for at, ok, err := engine.NextDue(ctx); ok && err == nil; at, ok, err = engine.NextDue(ctx) {
		mock.Set(at)
		must(engine.Tick(ctx))
	}
	delivery := must(engine.Delivery(ctx, published.Deliveries[0].ID))
	fmt.Println(delivery.Status, delivery.Reason)
	// Output:
	// attempt 1 at 00:00
	// attempt 2 at 00:01
	// attempt 3 at 00:06
	// attempt 4 at 00:36
	// attempt 5 at 02:36
	// attempt 6 at 12:36
	// failed exhausted
}

func ExampleAPI_Envelope() {
	_, engine := newExampleEngine(hookretry.Policy{}, new(200))
	event := must(engine.Envelope(hookretry.Event{ID: "order-1-paid", Type: "order.paid"}, time.Unix(0, 0), map[string]int{"order": 1}))
	fmt.Println(string(event.Body))
	// Output: {"id":"order-1-paid","type":"order.paid","time":"1970-01-01T00:00:00Z","data":{"order":1}}
}

func ExampleAPI_Deliveries() {
	ctx, engine := newExampleEngine(hookretry.Policy{}, new(503))
	must(engine.Publish(ctx, orderPaid))
	must(engine.Tick(ctx))

	acme := engine.Tenant("acme")
	for d, err := range acme.Deliveries(ctx, hookretry.DeliveryFilter{EndpointID: "shop", Status: hookretry.StatusPending}) {
		for _, a := range must(acme.Attempts(ctx, must(d, err).ID)) {
			fmt.Println(d.EventType, a.Outcome, a.StatusCode, "next at", d.NextAttemptAt.Format("15:04"))
		}
	}
	// Output:
	// order.paid, attempt 1, 1 secrets: 503
	// order.paid failed 503 next at 00:01
}

func ExampleAPI_ListEvents() {
	ctx, engine := newExampleEngine(hookretry.Policy{}, new(200))
	must(engine.PublishBatch(ctx, []hookretry.Event{{ID: "a", Type: "t"}, {ID: "b", Type: "t"}, {ID: "c", Type: "t"}}))

	first := must(engine.ListEvents(ctx, hookretry.EventFilter{Limit: 2}))
	second := must(engine.ListEvents(ctx, hookretry.EventFilter{Limit: 2, Cursor: first.Next}))
	fmt.Println(first.Items[0].ID, first.Items[1].ID, second.Items[0].ID, second.Next == "")
	// Output: c b a true
}

func ExampleAPI_Redeliver() {
	status := 500
	ctx, engine := newExampleEngine(hookretry.Policy{Schedule: hookretry.Schedule{0}}, &status)
	id := must(engine.Publish(ctx, orderPaid)).Deliveries[0].ID
	must(engine.Tick(ctx))

	status = 200
	fmt.Println(engine.Redeliver(ctx, id))
	must(engine.Tick(ctx))
	// Output:
	// order.paid, attempt 1, 1 secrets: 500
	// <nil>
	// order.paid, attempt 2, 1 secrets: 200
}

// After an outage, enable the endpoint, redeliver what failed, and deliver what it missed.
func ExampleAPI_Recover() {
	status := 500
	ctx, engine := newExampleEngine(hookretry.Policy{Schedule: hookretry.Schedule{0}, DisableAfter: 1}, &status)
	must(engine.Publish(ctx, orderPaid))
	must(engine.Tick(ctx))
	must(engine.Publish(ctx, hookretry.Event{Tenant: "acme", Type: "order.shipped"}))

	status = 200
	fmt.Println(engine.Enable(ctx, "shop"))
	fmt.Println(engine.Recover(ctx, "shop", hookretry.Replay{}))
	fmt.Println(engine.Backfill(ctx, "shop", hookretry.Replay{}))
	must(engine.Tick(ctx))
	// Output:
	// order.paid, attempt 1, 1 secrets: 500
	// <nil>
	// 1 <nil>
	// 1 <nil>
	// order.paid, attempt 2, 1 secrets: 200
	// order.shipped, attempt 1, 1 secrets: 200
}

func ExampleAPI_SendTest() {
	ctx, engine := newExampleEngine(hookretry.Policy{}, new(200))
	must(engine.SendTest(ctx, "shop", hookretry.Event{}))
	must(engine.Tick(ctx))
	// Output: webhook.test, attempt 1, 1 secrets: 200
}

func ExampleAPI_RotateSecret() {
	ctx, engine := newExampleEngine(hookretry.Policy{}, new(200))
	endpoint := must(engine.RotateSecret(ctx, "shop", hookretry.Rotation{}))
	fmt.Println("show the owner", endpoint.Secret.Reveal()[:6]+"..., and not", endpoint.Secret)
	must(engine.Publish(ctx, orderPaid))
	must(engine.Tick(ctx))
	// Output:
	// show the owner whsec_..., and not [redacted]
	// order.paid, attempt 1, 2 secrets: 200
}

func ExampleAPI_EditEndpoint() {
	ctx, engine := newExampleEngine(hookretry.Policy{}, new(200))
	endpoint := must(engine.EditEndpoint(ctx, "shop", func(c *hookretry.EndpointConfig) {
		c.Scheme, c.RateLimit = hookretry.SchemeStandard, hookretry.RateLimit{PerSecond: 5}
	}))
	fmt.Println(endpoint.Scheme, endpoint.RateLimit.PerSecond)
	// Output: standard 5
}

func ExampleAPI_Prune() {
	ctx, engine := newExampleEngine(hookretry.Policy{}, new(200))
	must(engine.Publish(ctx, orderPaid))
	must(engine.Tick(ctx))
	must(engine.Publish(ctx, orderPaid))
	fmt.Printf("%+v\n", must(engine.Prune(ctx, time.Now())))
	fmt.Printf("%+v\n", must(engine.Stats(ctx)))
	// Output:
	// order.paid, attempt 1, 1 secrets: 200
	// {Events:1 Deliveries:1 Audit:0}
	// {Pending:1 InFlight:0 OldestDue:0s}
}

// A chat service requires its own body format. Wrap the Sender, which signs and sends the new body.
func ExampleSender_chat() {
	var next hookretry.Sender = hookretry.SenderFunc(func(_ context.Context, req hookretry.Request) (hookretry.Response, error) {
		fmt.Println(string(req.Body)) // In production, next is the httpsender.
		return hookretry.Response{StatusCode: 200}, nil
	})
	ctx := context.Background()
	engine := must(hookretry.New(hookretry.Config{
		Store: memory.New(),
		Sender: hookretry.SenderFunc(func(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
			if req.Metadata["format"] == "chat" {
				req.Body = must(json.Marshal(map[string]string{"text": "New event: " + req.EventType}))
			}
			return next.Send(ctx, req)
		}),
	}))
	must(engine.AddEndpoint(ctx, hookretry.EndpointConfig{
		Tenant: "acme", URL: "https://chat.example/T1/secret", Unsigned: true, Metadata: map[string]string{"format": "chat"},
	}))
	must(engine.Publish(ctx, orderPaid))
	must(engine.Tick(ctx))
	// Output: {"text":"New event: order.paid"}
}

func ExampleScheduleFromBackOff() {
	doubling := backoff.NewExponentialBackOff(backoff.WithInitialInterval(time.Minute), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(time.Hour), backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0))
	fmt.Println(hookretry.ScheduleFromBackOff(doubling, 5))
	// Output: [0s 1m0s 2m0s 4m0s 8m0s] <nil>
}

// The rules work without the engine, on two structs that you store.
func ExamplePolicy_Finish() {
	policy, now := hookretry.DefaultPolicy(), time.Unix(0, 0)
	var endpoint hookretry.EndpointState
	delivery, _ := policy.NewDelivery(endpoint, "d1", now)
	if stake, ok := policy.Start(&endpoint, delivery, now); ok {
		policy.Finish(&endpoint, &delivery, stake, hookretry.Result{DeliveryID: "d1", Start: now, End: now, Err: hookretry.ErrTimeout})
	}
	fmt.Println(delivery.Status, "again in", delivery.Due.Sub(now))
	// Output: pending again in 1m0s
}
