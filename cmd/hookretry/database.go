package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/durations"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
	"github.com/hookretry/hookretry/store/sqlite"
)

// api is the engine's API, for all tenants or scoped to one.
type api = hookretry.API

func isPostgres(db string) bool {
	return strings.HasPrefix(db, "postgres://") || strings.HasPrefix(db, "postgresql://")
}

// withDatabase adds the database flags to cmd, and sets its RunE to open that database and call f.
func withDatabase(cmd *cobra.Command, f func(ctx context.Context, engine api, args []string) error) *cobra.Command {
	tenant := cmd.Flags().String("tenant", "", "restrict the command to this tenant")
	return withEngine(cmd, func(ctx context.Context, engine *hookretry.Engine, args []string) error {
		if cmd.Flags().Changed("tenant") {
			return f(ctx, engine.Tenant(*tenant), args)
		}
		return f(ctx, engine.API, args)
	})
}

// withEngine is withDatabase for a command that has no --tenant flag.
func withEngine(cmd *cobra.Command, f func(ctx context.Context, engine *hookretry.Engine, args []string) error) *cobra.Command {
	flags := cmd.Flags()
	db := flags.String("db", "", "a SQLite path or a PostgreSQL URL (default $HOOKRETRY_DB)")
	schema := flags.String("schema", "", "the PostgreSQL schema, if it is not on the search path")
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := openStore(cmd.Context(), cmp.Or(*db, os.Getenv("HOOKRETRY_DB")), *schema)
		if err != nil {
			return err
		}
		engine, err := hookretry.New(hookretry.Config{Store: s})
		if err == nil {
			err = f(cmd.Context(), engine, args)
		}
		if err = errors.Join(err, s.Close()); err != nil {
			return operationError{translateAPIError(err)}
		}
		return nil
	}
	return cmd
}

type closingStore interface {
	store.Store
	io.Closer
}

func openStore(ctx context.Context, db, schema string) (closingStore, error) {
	if isPostgres(db) {
		return openPostgres(ctx, postgres.Config{URL: db, Schema: schema, NoMigrate: true})
	}
	if err := checkSQLiteFlags(db, schema); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	return sqlite.OpenExisting(ctx, db)
}

const openTimeout = 30 * time.Second

// openPostgres names --schema instead of Config.Schema in its error.
func openPostgres(ctx context.Context, config postgres.Config) (closingStore, error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	s, err := postgres.New(ctx, config)
	if err != nil {
		return nil, errors.New(strings.ReplaceAll(err.Error(), "Config.Schema", "--schema"))
	}
	return s, nil
}

// checkSQLiteFlags returns an error unless db is a path and schema is empty.
func checkSQLiteFlags(db, schema string) error {
	switch {
	case db == "":
		return errors.New("name the database with --db or HOOKRETRY_DB: a SQLite path or a PostgreSQL URL")
	case strings.HasPrefix(db, "file:"):
		return errors.New(`--db takes a SQLite path, not a DSN; remove "file:" and any "?" parameters`)
	case strings.Contains(db, "://") || strings.Contains(db, "password=") || strings.Contains(db, "host="): // The error omits db, which may contain a password.
		return errors.New("--db is neither a path nor a URL that starts with postgres://")
	case schema != "":
		return errors.New("--schema is for PostgreSQL only")
	}
	return nil
}

// timeFlag is a flag value that accepts an absolute time or a duration before now.
type timeFlag struct{ at *time.Time }

func (timeFlag) String() string { return "" }
func (timeFlag) Type() string   { return "time" }

func (f timeFlag) Set(text string) error {
	if ago, err := durations.Parse(strings.TrimSuffix(text, " ago")); err == nil {
		*f.at = time.Now().Add(-ago)
		return nil
	}
	for _, layout := range []string{time.DateOnly, "2006-01-02 15:04", time.DateTime, "2006-01-02 15:04Z07:00", time.DateTime + "Z07:00"} {
		if at, err := time.Parse(layout, strings.Replace(text, "T", " ", 1)); err == nil {
			*f.at = at
			return nil
		}
	}
	return errors.New("give how long ago, such as 2h or 7d, or a time in UTC, such as 2026-01-31 or \"2026-01-31 14:00\"")
}

func addTimeFlags(cmd *cobra.Command, since, until *time.Time) {
	cmd.Flags().Var(timeFlag{since}, "since", "start time, inclusive: a date in UTC, or how long ago, such as 2h or 7d")
	cmd.Flags().Var(timeFlag{until}, "until", "end time, exclusive")
}

func addPaginationFlags(cmd *cobra.Command, cursor *string, limit *int) {
	cmd.Flags().StringVar(cursor, "cursor", "", "continue from the cursor of a previous page")
	cmd.Flags().IntVar(limit, "limit", 100, "rows per page, at most 1000")
}

func printPage[T any](out *output, page hookretry.Page[T], header []any, row func(T) []any) error {
	var t table
	t.add(header...)
	for _, item := range page.Items {
		t.add(row(item)...)
	}
	text := t.String()
	if page.Next != "" {
		text += fmt.Sprintf("For more, add --cursor %s\n", page.Next)
	}
	return out.print(page, text)
}
