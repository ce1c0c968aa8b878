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
	return txOutbox{s, func(ctx context.Context, statements ...statement) error {
		return s.sendPipeline(ctx, tx, statements...)
	}}
}

// SQLTx is Tx for a transaction of database/sql.
func (s *Store) SQLTx(tx *sql.Tx) store.Outbox {
	return txOutbox{s, func(ctx context.Context, statements ...statement) error {
		for _, statement := range statements {
			if err := s.querySQLTx(ctx, tx, statement); err != nil {
				return err
			}
		}
		return nil
	}}
}

// txOutbox publishes in the application's transaction.
type txOutbox struct {
	store   *Store
	execute executor
}

const (
	createSavepoint     = `SAVEPOINT hookretry`
	rollBackToSavepoint = `ROLLBACK TO SAVEPOINT hookretry`
	releaseSavepoint    = `RELEASE SAVEPOINT hookretry`
)

func (o txOutbox) Lookup(ctx context.Context, query store.LookupQuery) (store.LookupResult, error) {
	var result store.LookupResult
	var isSerializable bool
	statements := o.store.buildSubscriberQueries(&query, &result)
	if len(query.Events) > 0 {
		statements = append(statements, newQuery(scanInto(&isSerializable), `SELECT current_setting('transaction_isolation') = 'serializable'`))
	}
	if err := o.execute(ctx, statements...); err != nil || len(query.Events) == 0 {
		return result, err
	}
	if isSerializable {
		if committed, err := o.store.lookUpCommittedEvents(ctx, query.Events); err == nil && len(committed.Events) > 0 {
			result.Events, result.Deliveries = committed.Events, committed.Deliveries
			return result, nil
		}
	}
	// The table of events grows quickly, so it needs the planner's options. The rollback restores the application's.
	err := o.execute(ctx, slices.Concat([]statement{{sql: createSavepoint}, {sql: useGenericPlans}},
		buildEventQueries(query.Events, &result), []statement{{sql: rollBackToSavepoint}, {sql: releaseSavepoint}})...)
	return result, err
}

// lookUpCommittedEvents reads outside a SERIALIZABLE transaction. Inside, the read would lock index pages
// into which other publishers insert, and PostgreSQL would abort some of them. After an error the caller
// reads inside after all, so the timeout covers a pooler that has no further connection.
func (s *Store) lookUpCommittedEvents(ctx context.Context, names []store.Name) (result store.LookupResult, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	pool, err := s.sidePool.open(ctx, s.cfg.Pool)
	if err != nil {
		return result, err
	}
	var readOnly bool
	err = s.sendPipeline(ctx, pool, slices.Concat(
		[]statement{{sql: `BEGIN ISOLATION LEVEL READ COMMITTED`}, {sql: useGenericPlans}, newQuery(scanInto(&readOnly), `SELECT `+isReadOnly)},
		buildEventQueries(names, &result), []statement{{sql: `COMMIT`}})...)
	if readOnly {
		pool.Reset()
		return store.LookupResult{}, errReadOnly
	}
	return result, err
}

func (o txOutbox) Append(ctx context.Context, publications []store.Publication, expectedVersions []store.TenantVersion) error {
	if err := rejectGeneratedIDs(ctx, o.execute, publications); err != nil {
		return err
	}
	if isSingleAppend(publications, expectedVersions) {
		var outcome appendOutcome
		err := o.execute(ctx, buildSingleAppend(publications, expectedVersions, &outcome))
		return cmp.Or(err, outcome.getError())
	}
	if err := o.execute(ctx, statement{sql: createSavepoint}); err != nil {
		return err
	}
	err := appendChunks(ctx, o.execute, publications, expectedVersions)
	if err == nil {
		err = o.execute(ctx, statement{sql: releaseSavepoint})
	}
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
