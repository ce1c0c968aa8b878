package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hookretry/hookretry/store"
)

// Tx binds publishing to the application's transaction on the same database, for Engine.WithTx. It
// locks no endpoint, so an open transaction blocks no delivery, and a conflict does not abort it.
func (s *Store) Tx(tx pgx.Tx) store.Outbox {
	return txOutbox{func(ctx context.Context, statements ...statement) error {
		return s.sendPipeline(ctx, tx, statements...)
	}}
}

// SQLTx is Tx for a transaction of database/sql.
func (s *Store) SQLTx(tx *sql.Tx) store.Outbox {
	return txOutbox{func(ctx context.Context, statements ...statement) error {
		for _, statement := range statements {
			if err := s.querySQLTx(ctx, tx, statement); err != nil {
				return err
			}
		}
		return nil
	}}
}

// txOutbox publishes in the application's transaction.
type txOutbox struct{ execute executor }

const (
	createSavepoint     = `SAVEPOINT hookretry`
	rollBackToSavepoint = `ROLLBACK TO SAVEPOINT hookretry`
	releaseSavepoint    = `RELEASE SAVEPOINT hookretry`
)

// Lookup sets the planner's options only to read events, whose table grows quickly. The rollback to
// the savepoint restores the application's settings.
func (o txOutbox) Lookup(ctx context.Context, query store.LookupQuery) (store.LookupResult, error) {
	var result store.LookupResult
	statements := buildSubscriberQueries(&query, &result)
	if len(query.Events) > 0 {
		statements = slices.Concat(statements, []statement{{sql: createSavepoint}, {sql: useGenericPlans}},
			buildEventQueries(query.Events, &result), []statement{{sql: rollBackToSavepoint}, {sql: releaseSavepoint}})
	}
	err := o.execute(ctx, statements...)
	return result, err
}

func (o txOutbox) Append(ctx context.Context, publications []store.Publication, expectedVersions []store.TenantVersion) error {
	if isSingleAppend(publications, expectedVersions) {
		var outcome appendOutcome
		err := o.execute(ctx, buildSingleAppend(publications, expectedVersions, &outcome))
		return cmp.Or(err, outcome.getError())
	}
	if err := o.execute(ctx, statement{sql: createSavepoint}); err != nil {
		return err
	}
	err := o.appendChunks(ctx, publications, expectedVersions)
	if err == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	// It is sent alone, since no other statement can be prepared in a failed transaction.
	rollbackErr := o.execute(ctx, statement{sql: rollBackToSavepoint})
	if rollbackErr == nil {
		rollbackErr = o.execute(ctx, statement{sql: releaseSavepoint})
	}
	switch {
	case rollbackErr != nil: // The transaction is unusable, which ErrConflict and ErrStaleVersion would deny.
		return fmt.Errorf("rolling back to the savepoint after %q: %w", err.Error(), rollbackErr)
	case getSQLState(err) == uniqueViolation:
		return store.ErrConflict
	}
	return err
}

// appendChunks encodes one chunk at a time, and releases the savepoint if all of them are stored.
func (o txOutbox) appendChunks(ctx context.Context, publications []store.Publication, expectedVersions []store.TenantVersion) error {
	for checks := newAppendChecks(publications, expectedVersions); ; checks = newAppendChecks(nil, nil) {
		var outcome appendOutcome
		eventCount := countChunkEvents(publications)
		err := o.execute(ctx, buildBatchAppend(publications[:eventCount], checks, &outcome))
		if err := cmp.Or(err, outcome.getError()); err != nil {
			return err
		}
		if publications = publications[eventCount:]; len(publications) == 0 {
			return o.execute(ctx, statement{sql: releaseSavepoint})
		}
	}
}
