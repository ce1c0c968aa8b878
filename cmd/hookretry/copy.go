package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/store/postgres"
	"github.com/hookretry/hookretry/store/sqlite"
)

func newCopyCommand(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use: "copy", Short: "Copy a whole database into an empty one, between SQLite and PostgreSQL",
		Long: "Copy a whole database into an empty one, whose tables are created if necessary.\n\n" +
			"Stop all processes that use either database first. After an interruption, run it again to resume.",
		Example: "  hookretry copy --from webhooks.db --to postgres://app@localhost/app", Args: cobra.ArbitraryArgs,
	}
	flags := cmd.Flags()
	from, fromSchema := flags.String("from", "", "the source: a SQLite path or a PostgreSQL URL (required)"), flags.String("from-schema", "", "the source's PostgreSQL schema")
	to, toSchema := flags.String("to", "", "the destination (required)"), flags.String("to-schema", "", "the destination's PostgreSQL schema")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if *from == "" || *to == "" || len(args) > 0 {
			return fmt.Errorf("copy needs --from and --to, and takes no other arguments, as in:\n%s", cmd.Example)
		}
		if *from == *to && *fromSchema == *toSchema {
			return errors.New("--from and --to name the same database")
		}
		source, err := openStore(cmd.Context(), *from, *fromSchema)
		if err != nil {
			return renameDatabaseFlags(err, "--from")
		}
		defer func() { err = errors.Join(err, source.Close()) }()
		destination, err := openOrCreateStore(cmd.Context(), *to, *toSchema)
		if err != nil {
			return renameDatabaseFlags(err, "--to")
		}
		counts, err := copyWithProgress(cmd.Context(), destination, source)
		if err = errors.Join(err, destination.Close()); err != nil {
			return operationError{err}
		}
		return out.print(counts, fmt.Sprintf("Copied and verified endpoints: %d, events: %d, deliveries: %d, audit entries: %d.\n",
			counts["endpoints"], counts["events"], counts["deliveries"], counts["audit_entries"]))
	}
	return cmd
}

// renameDatabaseFlags rewrites an error of openStore for the database that flag names.
func renameDatabaseFlags(err error, flag string) error {
	text := strings.NewReplacer("--db", flag, "--schema", flag+"-schema").Replace(strings.TrimPrefix(err.Error(), "hookretry: "))
	if !strings.HasPrefix(text, flag) {
		text = flag + ": " + text
	}
	return errors.New(text)
}

// openOrCreateStore is openStore, but creates the SQLite file or the tables if they do not exist.
func openOrCreateStore(ctx context.Context, db, schema string) (closingStore, error) {
	if isPostgres(db) {
		return openPostgres(ctx, postgres.Config{URL: db, Schema: schema})
	}
	if err := checkSQLiteFlags(db, schema); err != nil {
		return nil, err
	}
	return sqlite.Open(ctx, db)
}

// copyWithProgress returns the number of verified records of each type.
func copyWithProgress(ctx context.Context, destination, source closingStore) (map[string]int, error) {
	counts, reporter := map[string]int{"endpoints": 0, "events": 0, "deliveries": 0, "audit_entries": 0}, newProgressReporter()
	defer reporter.bar.clear()
	return counts, hookretry.CopyStoreWithProgress(ctx, destination, source, func(progress hookretry.CopyProgress) {
		if recordType, ok := strings.CutPrefix(progress.Stage, "verifying "); ok {
			counts[strings.ReplaceAll(recordType, " ", "_")] = progress.Done
		}
		reporter.reportProgress(fmt.Sprintf("%s: %d of %d", progress.Stage, progress.Done, progress.Total), float64(progress.Done)/float64(progress.Total))
	})
}

// progressLogInterval is the time between progress lines if stderr is not a terminal.
const progressLogInterval = 5 * time.Second

// progressReporter shows a progressBar on a terminal, and otherwise logs lines to stderr.
type progressReporter struct {
	bar        *progressBar
	nextLineAt time.Time
}

func newProgressReporter() *progressReporter {
	return &progressReporter{bar: newProgressBar(), nextLineAt: time.Now().Add(progressLogInterval)}
}

func (r *progressReporter) reportProgress(label string, doneFraction float64) {
	r.bar.showProgress(label, doneFraction)
	if now := time.Now(); now.After(r.nextLineAt) && !term.IsTerminal(int(os.Stderr.Fd())) {
		r.nextLineAt = now.Add(progressLogInterval)
		fmt.Fprintln(os.Stderr, label)
	}
}
