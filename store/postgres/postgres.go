// Package postgres stores the engine's records in PostgreSQL. Any number of engines can share a
// database, with no leader.
//
//	db, err := postgres.Open(ctx, "postgres://app@localhost/app")
//	defer db.Close()
//	engine, err := hookretry.New(hookretry.Config{Store: db, Sender: sender})
//
// The tables start with "hookretry_". [New] takes the application's own pool and schema, and [Store.Tx]
// publishes in the application's transaction.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// Config locates the tables. Set either URL or Pool.
type Config struct {
	// URL is a connection string as pgx takes it. Behind a PgBouncer without prepared statements,
	// add default_query_exec_mode=exec to it, and set NoListen. The pool has at most 12 connections,
	// unless pool_max_conns sets another size.
	URL string
	// Pool is the application's own, and stays open after Close. The store calls its Reset method
	// when it finds a connection read-only, as after a failover, at most once a second.
	Pool *pgxpool.Pool
	// Schema is created if it is missing. If empty, it is the connection's current one.
	Schema string
	// NoMigrate refuses a database that is not up to date, and changes nothing. See [Migrations].
	NoMigrate bool
	// NoListen disables LISTEN and NOTIFY. Other processes' work is then seen within 250 ms.
	NoListen bool
}

// Store is a store.Store in PostgreSQL.
type Store struct {
	history
	cfg      Config
	names    *strings.Replacer // expands @name
	expanded sync.Map          // SQL with its names expanded
	limits   poolLimits
	resets   resetLimiter
	notifier *notifier
	sidePool sidePool
	// transactionSettings is the first statement of each transaction.
	transactionSettings string
}

type history = sqlstore.History

var (
	_ store.Store    = (*Store)(nil)
	_ store.Watcher  = (*Store)(nil)
	_ store.Parallel = (*Store)(nil)
)

// Open connects to the database at url, and creates and migrates the tables as needed. It is safe
// for many processes to do so at once. A migration waits, until ctx ends, for a transaction that is using
// the tables, such as that of pg_dump, and blocks no other while it does. The server must be PostgreSQL 12 or later.
func Open(ctx context.Context, url string) (*Store, error) { return New(ctx, Config{URL: url}) }

// New is Open with more options.
func New(ctx context.Context, cfg Config) (s *Store, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("hookretry: cannot open the PostgreSQL database: %w", err)
		}
	}()
	if (cfg.URL == "") == (cfg.Pool == nil) {
		return nil, errors.New("give either a URL or a Pool")
	}
	if err := checkSchema(cfg.Schema); err != nil {
		return nil, err
	}
	if cfg.Pool == nil {
		if cfg.Pool, err = openPool(ctx, cfg.URL); err != nil {
			return nil, err
		}
	}
	s = &Store{cfg: cfg, limits: newPoolLimits(int(cfg.Pool.Stat().MaxConns()))}
	s.history, s.notifier = sqlstore.NewHistory(historyDB{s}), newNotifier(s.sendNotification)
	if err := s.prepareDatabase(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Store) prepareDatabase(ctx context.Context) error {
	if err := s.inspectServer(ctx); err != nil {
		return err
	}
	// Before the migration, since the version can be a hidden row. After it, since an event trigger can secure a new table.
	if err := s.sendPipeline(ctx, s.cfg.Pool, s.buildRowSecurityCheck()); err != nil {
		return err
	}
	if err := s.migrate(ctx); err != nil {
		return err
	}
	if err := s.sendPipeline(ctx, s.cfg.Pool, s.buildRowSecurityCheck()); err != nil {
		return err
	}
	return s.verifySchema(ctx)
}

// Close sends any pending notification, and closes the pool unless that is the application's. Stop
// the engine first.
func (s *Store) Close() error {
	s.notifier.close()
	s.sidePool.close()
	if s.cfg.URL != "" {
		s.cfg.Pool.Close()
	}
	return nil
}

// newNameReplacer expands @name to a table of schema, and a sequence's '@name' to a string literal.
func newNameReplacer(schema string) *strings.Replacer {
	prefix := formatTablePrefix(schema)
	literalPrefix := "E'" + strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(prefix)
	return strings.NewReplacer("'@", literalPrefix, "@", prefix)
}

// expandSQL caches its result, so query must be one of a bounded set.
func (s *Store) expandSQL(query string) string {
	text, ok := s.expanded.Load(query)
	if !ok {
		text, _ = s.expanded.LoadOrStore(query, s.names.Replace(query))
	}
	expanded, _ := text.(string)
	return expanded
}

// The SQLSTATE codes that the store handles.
const (
	uniqueViolation     = "23505"
	readOnlyTransaction = "25006"
	deadlockDetected    = "40P01"
	lockNotAvailable    = "55P03"
)

func getSQLState(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}
