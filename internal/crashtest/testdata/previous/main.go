// Command previous is a service on the previous release, which TestRollingUpgrade builds in that release's
// tree. It stores a history, prints "ready", and then publishes in its transactions and delivers until
// its standard input ends. Then it prints its report as JSON.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
	"github.com/hookretry/hookretry/store/sqlite"
)

const endpointCount = 10

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// progress measures the longest time between two calls of record.
type progress struct {
	mutex    sync.Mutex
	lastAt   time.Time
	Count    int
	MaxPause time.Duration
}

func (p *progress) record() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.Count > 0 {
		p.MaxPause = max(p.MaxPause, time.Since(p.lastAt))
	}
	p.lastAt = time.Now()
	p.Count++
}

func main() {
	ctx, kind, address := context.Background(), os.Args[1], os.Args[2]
	var db *sql.DB
	var bind func(*sql.Tx) store.Outbox
	var publishes, deliveries progress
	config := hookretry.Config{Logger: slog.New(slog.NewTextHandler(os.Stderr, nil)), Retention: time.Hour}
	if kind == "postgres" {
		s := must(postgres.Open(ctx, address))
		config.Store, bind, db = s, s.SQLTx, must(sql.Open("pgx", address))
	} else {
		s := must(sqlite.Open(ctx, address))
		config.Store, bind, db = s, s.Tx, must(sql.Open("sqlite", address+"?_pragma=busy_timeout(10000)&_txlock=immediate"))
	}
	config.Sender = hookretry.SenderFunc(func(_ context.Context, request hookretry.Request) (hookretry.Response, error) {
		if request.EventType == "live" {
			deliveries.record()
		}
		return hookretry.Response{StatusCode: 200}, nil
	})
	engine := must(hookretry.New(config))
	for i := range endpointCount {
		must(engine.AddEndpoint(ctx, hookretry.EndpointConfig{ID: strconv.Itoa(i), URL: "https://example.com"}))
	}
	const batchSize = 100
	for range must(strconv.Atoi(os.Args[3])) / endpointCount / batchSize {
		must(engine.PublishBatch(ctx, slices.Repeat([]hookretry.Event{{Type: "history", Body: make([]byte, 256)}}, batchSize)))
		must(engine.Tick(ctx))
	}

	runCtx, stop := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	tasks.Go(func() { must(0, engine.Run(runCtx)) })
	tasks.Go(func() {
		for i := 0; runCtx.Err() == nil; i++ {
			// The first reads the endpoints, and the second, which repeats it, the history.
			event := hookretry.Event{ID: strconv.Itoa(i), Type: "live", EndpointIDs: []string{strconv.Itoa(i % endpointCount)}}
			for range 2 {
				tx := must(db.BeginTx(ctx, nil))
				must(engine.WithTx(bind(tx)).Publish(ctx, event))
				must(0, tx.Commit())
			}
			must(engine.ListDeliveries(ctx, hookretry.DeliveryFilter{Limit: 1}))
			must(engine.RotateSecret(ctx, "0", hookretry.Rotation{Overlap: time.Microsecond}))
			if publishes.record(); i == 100 {
				fmt.Println("ready")
			}
			time.Sleep(5 * time.Millisecond) // This is the rate of the load.
		}
	})
	must(io.Copy(io.Discard, os.Stdin))
	publishes.record()
	deliveries.record()
	stop()
	tasks.Wait()
	must(0, json.NewEncoder(os.Stdout).Encode(map[string]*progress{"publishes": &publishes, "deliveries": &deliveries}))
}
