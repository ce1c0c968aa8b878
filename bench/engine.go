package main

import (
	"cmp"
	"context"
	"database/sql"
	"io"
	"time"

	"github.com/jackc/pgx/v5"
	_ "modernc.org/sqlite"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/memory"
	"github.com/hookretry/hookretry/store/postgres"
	"github.com/hookretry/hookretry/store/sqlitedb"
)

// engineSystem is hookretry with default settings, except for those that setup changes.
type engineSystem struct {
	*hookretry.Engine
	*bench
	setup
	store    store.Store
	postgres *postgres.Store // store, if setup.pool is set
	db       database
	grace    time.Duration
}

func (b *bench) openStore(db database) store.Store {
	switch db.kind {
	case "memory":
		return memory.New()
	case "sqlite":
		// This is the store of sqlite.Open, which fails here because River's driver is a second copy of SQLite.
		return must(sqlitedb.New(b.ctx, sqlitedb.Config{DB: must(sql.Open("sqlite", db.address)), Dedicated: true}))
	}
	return must(postgres.Open(b.ctx, db.address))
}

func (b *bench) newEngineSystem(db database, s setup) *engineSystem {
	o := &engineSystem{bench: b, setup: s, db: db}
	if s.pool != nil {
		o.postgres = must(postgres.New(b.ctx, postgres.Config{Pool: s.pool}))
		o.store = o.postgres
	} else {
		o.store = b.openStore(db)
	}
	cfg := hookretry.Config{Sender: s.sender, Concurrency: s.slots}
	if s.retries {
		cfg.Policy = hookretry.Policy{Schedule: hookretry.Schedule{0, retryWindow / 2, time.Hour}, Jitter: 1}
	}
	o.configure(cfg)
	if !s.replica {
		for i := range s.tenants * s.getEndpointsPerTenant() {
			must(o.AddEndpoint(b.ctx, hookretry.EndpointConfig{Tenant: formatTenantName(i % s.tenants), URL: cmp.Or(s.url, b.receiver.URL)}))
		}
	}
	return o
}

func (o *engineSystem) configure(cfg hookretry.Config) {
	cfg.Store, cfg.Grace = o.store, o.grace
	o.Engine = must(hookretry.New(cfg))
}

func (o *engineSystem) newEvent(i int) hookretry.Event {
	return hookretry.Event{Tenant: o.selectTenant(i), Type: "order.paid", Body: o.body}
}

func (o *engineSystem) publish(i int) { must(o.Publish(o.ctx, o.newEvent(i))) }

func (o *engineSystem) publishBatch(from, n int) {
	events := make([]hookretry.Event, n)
	for i := range events {
		events[i] = o.newEvent(from + i)
	}
	must(o.PublishBatch(o.ctx, events))
}

func (o *engineSystem) publishInTx(tx pgx.Tx, i int) {
	must(o.WithTx(o.postgres.Tx(tx)).Publish(o.ctx, o.newEvent(i)))
}

func (o *engineSystem) start() (stop func()) {
	ctx, cancel := context.WithCancel(o.ctx)
	done := make(chan error)
	go func() { done <- o.Run(ctx) }()
	return func() {
		cancel()
		panicOnError(<-done)
	}
}

func (o *engineSystem) isIdle() bool {
	return len(must(o.ListDeliveries(o.ctx, hookretry.DeliveryFilter{Status: hookretry.StatusPending, Limit: 1})).Items) == 0
}

func (o *engineSystem) countDeliveries(succeeded bool) int {
	status := hookretry.StatusPending
	if succeeded {
		status = hookretry.StatusSucceeded
	}
	return must(o.CountDeliveries(o.ctx, hookretry.DeliveryFilter{Status: status}))
}

func (o *engineSystem) close() {
	if closer, ok := o.store.(io.Closer); ok {
		panicOnError(closer.Close())
	}
}
