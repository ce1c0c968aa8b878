package main

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/fakeclock"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"hookretry": main, "exitcode": func() { fmt.Println("exit", run()) }})
}

func TestPolicyCommandsPrintResultsAndExitCodes(t *testing.T) {
	testscript.Run(t, testscript.Params{Files: []string{"testdata/check.txtar", "testdata/simulate.txtar", "testdata/usage.txtar"}})
}

func TestDatabaseCommandsInspectAndRecoverOutage(t *testing.T) {
	runOutageScript(t, "testdata/operate.txtar")
}

func TestDatabaseCommandsPauseCancelAndDelete(t *testing.T) {
	runOutageScript(t, "testdata/control.txtar")
}

// runOutageScript runs a script on each kind of SQL database, after seedOutage.
func runOutageScript(t *testing.T, path string) {
	var server pgtest.Server
	t.Cleanup(func() { RequireNoError(t, server.Stop()) })
	for _, kind := range []string{"sqlite", "postgres"} {
		t.Run(kind, func(t *testing.T) {
			db := NewDatabase(t, &server, kind)
			failedDeliveryID := seedOutage(t, db)
			testscript.Run(t, testscript.Params{Files: []string{path}, Setup: func(env *testscript.Env) error {
				env.Setenv("DB", db.Address)
				env.Setenv("FAILED", failedDeliveryID)
				return nil
			}})
		})
	}
}

// seedOutage creates an endpoint that was disabled a day ago, with one exhausted delivery, one dropped
// delivery and one missed event. It returns the id of the exhausted delivery.
func seedOutage(t *testing.T, db Database) string {
	ctx := t.Context()
	engine := Must(hookretry.New(hookretry.Config{
		Store: db.Open(), Clock: fakeclock.New(time.Now().Add(-24 * time.Hour)), Policy: hookretry.Policy{Schedule: hookretry.Schedule{0}, DisableAfter: 1},
		Sender: hookretry.SenderFunc(func(context.Context, hookretry.Request) (hookretry.Response, error) {
			return hookretry.Response{StatusCode: 503, Body: []byte("down\x1b[2J\u009b\n\xff"), Headers: map[string][]string{"Set-Cookie": {"MARKER"}}}, nil
		}),
	}))
	Must(engine.AddEndpoint(ctx, hookretry.EndpointConfig{
		ID: "shop", Tenant: "acme", URL: "https://u:MARKER@shop.example/hooks?k=MARKER", Secret: "MARKER", Headers: map[string]hookretry.Secret{"X-Key": "MARKER"},
	}))
	Must(engine.AddEndpoint(ctx, hookretry.EndpointConfig{ID: "chat", Tenant: "other", URL: "https://chat.example/MARKER", Unsigned: true}))
	event := hookretry.Event{Tenant: "acme", Type: "order.paid"}
	first := Must(engine.PublishBatch(ctx, []hookretry.Event{event, event}))[0]
	Must(engine.Tick(ctx))
	Must(engine.Publish(ctx, event))
	return first.Deliveries[0].ID
}
