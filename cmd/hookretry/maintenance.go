package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/store/postgres"
	"github.com/hookretry/hookretry/store/sqlite"
)

func newAuditCommand(out *output) *cobra.Command {
	var f hookretry.AuditFilter
	cmd := &cobra.Command{Use: "audit", Short: "List disables, enables, pauses and warnings, newest first", Example: "  hookretry audit --db webhooks.db --since 7d"}
	cmd.Flags().StringVar(&f.EndpointID, "endpoint", "", "filter by endpoint id")
	addTimeFlags(cmd, &f.Since, &f.Until)
	addPaginationFlags(cmd, &f.Cursor, &f.Limit)
	return withDatabase(cmd, func(ctx context.Context, engine api, _ []string) error {
		page, err := engine.ListAudit(ctx, f)
		if err == nil && len(page.Items) == 0 && f.EndpointID != "" {
			_, err = engine.Endpoint(ctx, f.EndpointID) // An unknown id is an error, not an empty list.
		}
		if err != nil {
			return err
		}
		return printPage(out, page, []any{"TIME", "ENDPOINT", "TENANT", "ACTION", "CAUSE", "STREAK"}, func(a hookretry.AuditEntry) []any {
			return []any{a.At, a.EndpointID, a.Tenant, a.Action, a.Cause, a.Streak}
		})
	})
}

func newEventsCommand(out *output) *cobra.Command {
	var f hookretry.EventFilter
	cmd := &cobra.Command{Use: "list", Short: "List events, newest first", Example: "  hookretry events list --db webhooks.db --tenant acme --since 2h"}
	cmd.Flags().StringVar(&f.Type, "type", "", "filter by event type")
	addTimeFlags(cmd, &f.Since, &f.Until)
	addPaginationFlags(cmd, &f.Cursor, &f.Limit)
	return newCommandGroup("events", "Browse the event log", withDatabase(cmd, func(ctx context.Context, engine api, _ []string) error {
		page, err := engine.ListEvents(ctx, f)
		if err != nil {
			return err
		}
		return printPage(out, page, []any{"ID", "PUBLISHED", "TENANT", "TYPE", "MISSED BY"}, func(ev hookretry.LoggedEvent) []any {
			return []any{ev.ID, ev.PublishedAt, ev.Tenant, ev.Type, ev.Missed}
		})
	}))
}

func newStatsCommand(out *output) *cobra.Command {
	cmd := &cobra.Command{Use: "stats", Short: "Show the backlog", Example: "  hookretry stats --db postgres://app@localhost/app --json"}
	return withDatabase(cmd, func(ctx context.Context, engine api, _ []string) error {
		stats, err := engine.Stats(ctx)
		if err != nil {
			return err
		}
		var t table
		t.add("pending", stats.Pending)
		t.add("in flight", stats.InFlight)
		t.add("oldest due", stats.OldestDue)
		return out.print(stats, t.String())
	})
}

func newPruneCommand(out *output) *cobra.Command {
	var before time.Time
	cmd := &cobra.Command{Use: "prune", Short: "Delete old events whose deliveries have all finished", Example: "  hookretry prune --db webhooks.db --before 30d"}
	cmd.Flags().Var(timeFlag{&before}, "before", "a date in UTC, or how long ago, such as 30d (required)")
	_ = cmd.MarkFlagRequired("before") // The flag exists.
	return withDatabase(cmd, func(ctx context.Context, engine api, _ []string) error {
		if before.After(time.Now()) {
			return &hookretry.InvalidError{Field: "--before", Problem: "is in the future"}
		}
		p, err := engine.Prune(ctx, before)
		if err != nil {
			return err
		}
		return out.print(p, fmt.Sprintf("Deleted events: %d, deliveries: %d, audit entries: %d.\n", p.Events, p.Deliveries, p.Audit))
	})
}

func newSchemaCommand(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use: "schema [sqlite|postgres]", Short: "Print the SQL that creates the tables, for an external migration tool",
		Example: "  hookretry schema postgres --schema webhooks > 001_webhooks.sql\n  hookretry schema sqlite",
		Args:    cobra.MatchAll(cobra.MaximumNArgs(1), cobra.OnlyValidArgs), ValidArgs: []string{"sqlite", "postgres"},
	}
	db := cmd.Flags().String("db", "", "take the kind of database from this path or URL, which is not opened")
	schema := cmd.Flags().String("schema", "", "the PostgreSQL schema, which must exist")
	from := cmd.Flags().Uint8("from", 0, "the schema version that the database has")
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		var script string
		switch {
		case len(args) == 0 && *db == "":
			return fmt.Errorf("schema needs a kind of database, as in:\n%s", cmd.Example)
		case (len(args) == 0 && isPostgres(*db)) || (len(args) == 1 && args[0] == "postgres"):
			script, err = postgres.Migrations(*schema, int(*from))
		default:
			script, err = sqlite.Migrations(int(*from))
		}
		if err != nil {
			return err
		}
		return out.print(map[string]string{"sql": script}, script)
	}
	return cmd
}
