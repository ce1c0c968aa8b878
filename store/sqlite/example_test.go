package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store/sqlite"
)

// An event rolls back with the transaction that it was published in. Must stands for an error check.
func ExampleStore_Tx() {
	ctx, dir := context.Background(), Must(os.MkdirTemp("", "example"))
	path := filepath.Join(dir, "app.db")
	webhooks := Must(sqlite.Open(ctx, path))
	app := Must(sql.Open("sqlite", path+"?_txlock=immediate&_pragma=busy_timeout(10000)"))
	defer func() { _, _, _ = app.Close(), webhooks.Close(), os.RemoveAll(dir) }()
	engine := Must(hookretry.New(hookretry.Config{Store: webhooks}))

	tx := Must(app.BeginTx(ctx, nil))
	Must(engine.WithTx(webhooks.Tx(tx)).Publish(ctx, hookretry.Event{Type: "order.paid"}))
	fmt.Println(tx.Rollback(), Must(engine.CountEvents(ctx, hookretry.EventFilter{})))
	// Output: <nil> 0
}
