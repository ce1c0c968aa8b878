package main

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/mattn/go-sqlite3"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/hookretry/hookretry"
)

// webhookJob is a delivery modelled as a River job.
type webhookJob struct {
	Tenant string          `json:"tenant"`
	Body   json.RawMessage `json:"body"`
}

func (webhookJob) Kind() string { return "webhook" }

// webhookWorker calls the same Sender as the engine.
type webhookWorker struct {
	river.WorkerDefaults[webhookJob]
	sender hookretry.Sender
	url    string
}

func (w *webhookWorker) Work(ctx context.Context, job *river.Job[webhookJob]) error {
	response, err := w.sender.Send(ctx, hookretry.Request{
		DeliveryID: strconv.FormatInt(job.ID, 10), URL: w.url, Body: job.Args.Body, Attempt: job.Attempt,
		Secrets: []hookretry.Secret{"a secret of the receiver's"}, Timeout: 10 * time.Second,
	})
	if err == nil && response.StatusCode != http.StatusNoContent {
		err = fmt.Errorf("status %d", response.StatusCode)
	}
	return err
}

func (*webhookWorker) NextRetry(*river.Job[webhookJob]) time.Time {
	return time.Now().Add(time.Millisecond + rand.N(retryWindow))
}

// riverSlots is River's MaxWorkers, unless a row is faster with fewer.
const riverSlots = 2000

// riverSystem is River, tuned, with the same durability settings as hookretry.
type riverSystem[Tx any] struct {
	*bench
	setup
	client        *river.Client[Tx]
	queryCount    func(query string) int
	closeDatabase func()
}

func (b *bench) newRiver(db database, s setup) system {
	if db.kind == "sqlite" {
		conn := must(sql.Open("sqlite3", db.address+"?_journal_mode=WAL&_synchronous=FULL&_txlock=immediate&_busy_timeout=10000&_stmt_cache_size=64"))
		conn.SetMaxOpenConns(1)
		return newRiverSystem(b, s, riversqlite.New(conn), func() { panicOnError(conn.Close()) }, func(query string) (n int) {
			panicOnError(conn.QueryRowContext(b.ctx, query).Scan(&n))
			return n
		})
	}
	pool, closePool := s.pool, func() {}
	if pool == nil {
		pool = must(pgxpool.New(b.ctx, db.address+"&pool_max_conns=16"))
		closePool = pool.Close
	}
	return newRiverSystem(b, s, riverpgxv5.New(pool), closePool, func(query string) (n int) {
		panicOnError(pool.QueryRow(b.ctx, query).Scan(&n))
		return n
	})
}

func newRiverSystem[Tx any](b *bench, s setup, driver riverdriver.Driver[Tx], closeDatabase func(), queryCount func(string) int) system {
	discardLogger := slog.New(slog.DiscardHandler)
	must(must(rivermigrate.New(driver, &rivermigrate.Config{Logger: discardLogger})).Migrate(b.ctx, rivermigrate.DirectionUp, nil))
	workers := river.NewWorkers()
	river.AddWorker(workers, &webhookWorker{sender: s.sender, url: cmp.Or(s.url, b.receiver.URL)})
	config := &river.Config{Workers: workers, Logger: discardLogger}
	// FetchCooldown also limits the rate of NOTIFY, so an insert-only client is faster with the longer default.
	if !s.publishOnly {
		config.Queues = map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: cmp.Or(s.riverWorkers, riverSlots)}}
		config.FetchCooldown, config.FetchPollInterval = 2*time.Millisecond, 20*time.Millisecond
	}
	return &riverSystem[Tx]{b, s, must(river.NewClient(driver, config)), queryCount, closeDatabase}
}

// newJobs returns a job for each delivery of n events.
func (p *riverSystem[Tx]) newJobs(from, n int) []river.InsertManyParams {
	jobs := make([]river.InsertManyParams, n*p.getEndpointsPerTenant())
	for i := range jobs {
		jobs[i].Args = webhookJob{p.selectTenant(from + i/p.getEndpointsPerTenant()), p.body}
	}
	return jobs
}

func (p *riverSystem[Tx]) publish(i int) { must(p.client.InsertMany(p.ctx, p.newJobs(i, 1))) }

// publishInTx panics unless Tx is pgx.Tx.
func (p *riverSystem[Tx]) publishInTx(tx pgx.Tx, i int) {
	must(p.client.InsertManyTx(p.ctx, tx.(Tx), p.newJobs(i, 1)))
}

func (p *riverSystem[Tx]) publishBatch(from, n int) {
	must(p.client.InsertManyFast(p.ctx, p.newJobs(from, n)))
}

func (p *riverSystem[Tx]) start() (stop func()) {
	panicOnError(p.client.Start(p.ctx))
	return func() { panicOnError(p.client.Stop(p.ctx)) }
}

func (p *riverSystem[Tx]) isIdle() bool {
	return p.queryCount(`SELECT count(*) FROM (SELECT 1 FROM river_job WHERE state IN ('available', 'running', 'retryable') LIMIT 1) busy`) == 0
}

func (p *riverSystem[Tx]) countDeliveries(succeeded bool) int {
	if succeeded {
		return p.queryCount(`SELECT count(*) FROM river_job WHERE state = 'completed'`)
	}
	return p.queryCount(`SELECT count(*) FROM river_job WHERE state = 'available'`)
}

func (p *riverSystem[Tx]) close() { p.closeDatabase() }
