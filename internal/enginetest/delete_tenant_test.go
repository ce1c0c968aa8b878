package enginetest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
	"github.com/hookretry/hookretry/store/sqlite"
)

// openSQL returns a connection pool of the fixture's database, and its query for table names.
func (f *Fixture) openSQL() (db *sql.DB, tableQuery string) {
	if strings.HasPrefix(f.Database.Address, "postgres") {
		return CloseOnCleanup(f, Must(sql.Open("pgx", f.Database.Address))), "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
	}
	return CloseOnCleanup(f, Must(sql.Open("sqlite", f.Database.Address))), "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
}

// dumpTenants returns all rows of all tables, sorted, or the listings of the memory store.
func (f *Fixture) dumpTenants() (dump []string) {
	if ctx := f.Context(); f.Database.Address == "" {
		return []string{fmt.Sprint(Must(f.CountEndpoints(ctx, hookretry.EndpointFilter{})), CollectItems(f.Events(ctx, hookretry.EventFilter{})),
			CollectItems(f.Deliveries(ctx, hookretry.DeliveryFilter{})), CollectItems(f.Audit(ctx, hookretry.AuditFilter{})))}
	}
	db, tableQuery := f.openSQL()
	for _, table := range f.queryRows(db, tableQuery) {
		for _, row := range f.queryRows(db, "SELECT * FROM "+table) {
			dump = append(dump, fmt.Sprintf("%s %q", table, row))
		}
	}
	slices.Sort(dump)
	return dump
}

func (f *Fixture) queryRows(db *sql.DB, query string) (lines []string) {
	rows := Must(db.QueryContext(f.Context(), query))
	defer func() { RequireNoError(f, errors.Join(rows.Err(), rows.Close())) }()
	for rows.Next() {
		columns := MapSlice(Must(rows.Columns()), func(string) any { return new(sql.NullString) })
		RequireNoError(f, rows.Scan(columns...))
		lines = append(lines, strings.Join(MapSlice(columns, func(column any) string { return column.(*sql.NullString).String }), "|"))
	}
	return lines
}

// seedTenants gives the empty tenant some history, and then adds two endpoints to the tenant "x".
// It returns the dump from between the two.
func (f *Fixture) seedTenants() (baseline []string) {
	f.CreateEndpoint("kept")
	f.ExhaustDeliveries(1)
	RequireNoError(f, f.Disable(f.Context(), "kept"))
	f.TickUntilIdle()
	baseline = f.dumpTenants()
	for _, id := range []string{"x1", "x2"} {
		Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{ID: id, Tenant: "x", URL: "https://example.com"}))
	}
	return baseline
}

func TestDeleteTenantLeavesNoRow(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx, baseline, event := f.Context(), f.seedTenants(), hookretry.Event{Tenant: "x", Type: "t"}
		Must(f.Publish(ctx, event))
		f.TickUntilIdle()
		Must(f.PublishBatch(ctx, slices.Repeat([]hookretry.Event{event}, 1100)))
		RequireNoError(f, errors.Join(f.PauseEndpoint(ctx, "x1"), f.DeleteEndpoint(ctx, "x2")))
		RequireNoError(f, errors.Join(f.DeleteTenant(ctx, "x"), f.DeleteTenant(ctx, "x"), f.DeleteTenant(ctx, "unknown")))
		RequireEqual(f, "the dump", f.dumpTenants(), baseline)
		RequireEqual(f, "deliveries to cached subscribers", len(Must(f.Publish(ctx, event)).Deliveries), 0)
		RequireErrorContains(f, f.DeleteTenant(ctx, "\x00"), "the tenant has a control character")
	})
}

func TestDeleteTenantLeavesNoRowBesideARunningEngine(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx, baseline := f.Context(), f.seedTenants()
		started, deleted := make(chan struct{}), make(chan struct{})
		markStarted := sync.OnceFunc(func() { close(started) })
		f.SetSender(func(_ context.Context, req hookretry.Request) (hookretry.Response, error) {
			if markStarted(); req.EndpointID == "x2" {
				<-deleted // These results arrive after the deletion, and those of x1 during it.
			}
			return hookretry.Response{StatusCode: 500}, nil
		})
		Must(f.PublishBatch(ctx, slices.Repeat([]hookretry.Event{{Tenant: "x", Type: "t"}}, 600)))
		stop := f.startRun(f.NewSecondEngine())
		<-started
		err := f.DeleteTenant(ctx, "x")
		dump := f.dumpTenants()
		close(deleted)
		stop()
		RequireNoError(f, err)
		RequireEqual(f, "the dump at the return", dump, baseline)
		RequireEqual(f, "the dump after the late results", f.dumpTenants(), baseline)
	})
}

func TestDeleteTenantAgainRemovesWhatAnOpenTransactionPublished(t *testing.T) {
	for _, kind := range []string{"sqlite", "postgres"} {
		t.Run(kind, func(t *testing.T) {
			f := NewFixture(t, NewDatabase(t, &server, kind))
			ctx, baseline := f.Context(), f.seedTenants()
			db, _ := f.openSQL()
			tx := Must(db.BeginTx(ctx, nil))
			var outbox store.Outbox
			if kind == "postgres" {
				outbox = f.Config.Store.(*postgres.Store).SQLTx(tx)
			} else {
				outbox = f.Config.Store.(*sqlite.Store).Tx(tx)
			}
			Must(f.WithTx(outbox).Publish(ctx, hookretry.Event{Tenant: "x", Type: "t"}))
			deleted := make(chan error, 1)
			go func() { deleted <- f.DeleteTenant(ctx, "x") }()
			if kind == "postgres" { // On SQLite, DeleteTenant waits for the transaction.
				RequireNoError(f, errors.Join(<-deleted, tx.Commit()))
				f.RunTick() // It clears the wake times of the removed endpoints.
				RequireEqual(f, "work is left", f.TickAtNextDue(), false)
				RequireEqual(f, "Stats", Must(f.Stats(ctx)), hookretry.Stats{})
				RequireNoError(f, f.DeleteTenant(ctx, "x"))
			} else {
				RequireNoError(f, errors.Join(tx.Commit(), <-deleted))
			}
			RequireEqual(f, "requests", len(f.TakeRequests()), 0)
			RequireEqual(f, "the dump", f.dumpTenants(), baseline)
		})
	}
}

// interceptingOutbox calls beforeAppend between a publish's Lookup and its Append.
type interceptingOutbox struct {
	store.Outbox
	beforeAppend func()
}

func (o interceptingOutbox) Append(ctx context.Context, publications []store.Publication, versions []store.TenantVersion) error {
	o.beforeAppend()
	return o.Outbox.Append(ctx, publications, versions)
}

func TestPublishThatOverlapsDeleteTenantSendsNothing(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx, baseline := f.Context(), f.seedTenants()
		outbox := interceptingOutbox{f.Config.Store, sync.OnceFunc(func() { RequireNoError(f, f.DeleteTenant(ctx, "x")) })}
		Must(f.WithTx(outbox).Publish(ctx, hookretry.Event{Tenant: "x", Type: "t"}))
		f.TickUntilIdle()
		RequireEqual(f, "requests", len(f.TakeRequests()), 0)
		RequireNoError(f, f.DeleteTenant(ctx, "x"))
		RequireEqual(f, "the dump", f.dumpTenants(), baseline)
	})
}
