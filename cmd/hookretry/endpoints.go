package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/redact"
)

func newEndpointsCommand(out *output) *cobra.Command {
	newSubcommand := func(verb, short string, operation func(api, context.Context, string) error) *cobra.Command {
		return withDatabase(&cobra.Command{
			Use: verb + " ID", Short: short, Args: requireArgs("one endpoint's id", 1), Example: "  hookretry endpoints " + verb + " --db webhooks.db acme-orders",
		}, func(ctx context.Context, engine api, args []string) error {
			if err := operation(engine, ctx, args[0]); err != nil {
				return err
			}
			ep, err := engine.Endpoint(ctx, args[0])
			if err != nil {
				return err
			}
			return out.print(ep, describeEndpoint(ep).String())
		})
	}
	return newCommandGroup("endpoints", "List, show, enable, disable, pause and resume endpoints", newListEndpointsCommand(out),
		newSubcommand("show", "Show an endpoint", func(api, context.Context, string) error { return nil }),
		newSubcommand("enable", "Enable an endpoint, and reset its streak", api.Enable),
		newSubcommand("disable", "Disable an endpoint, and drop its pending deliveries", api.Disable),
		newSubcommand("pause", "Hold an endpoint's deliveries, and drop none", api.PauseEndpoint),
		newSubcommand("resume", "End a pause", api.ResumeEndpoint), newTestEndpointCommand(out))
}

func newListEndpointsCommand(out *output) *cobra.Command {
	var f hookretry.EndpointFilter
	cmd := &cobra.Command{Use: "list", Short: "List endpoints, newest first", Example: "  hookretry endpoints list --db webhooks.db --disabled"}
	disabled := cmd.Flags().Bool("disabled", false, "list only disabled endpoints")
	addPaginationFlags(cmd, &f.Cursor, &f.Limit)
	return withDatabase(cmd, func(ctx context.Context, engine api, _ []string) error {
		if cmd.Flags().Changed("disabled") {
			f.Enabled = new(!*disabled)
		}
		page, err := engine.ListEndpoints(ctx, f)
		if err != nil {
			return err
		}
		return printPage(out, page, []any{"ID", "TENANT", "ENABLED", "STREAK", "PAUSED", "FAILING SINCE", "URL"}, func(ep hookretry.Endpoint) []any {
			return []any{ep.ID, ep.Tenant, ep.Enabled, ep.Streak, ep.Paused, ep.FailingSince, formatRedactedURL(ep)}
		})
	})
}

func newTestEndpointCommand(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use: "test ID", Short: "Queue a test event, even for a disabled endpoint, and wait for its result",
		Args: requireArgs("one endpoint's id", 1), Example: "  hookretry endpoints test --db webhooks.db acme-orders",
	}
	timeout := addTimeoutFlag(cmd)
	return withDatabase(cmd, func(ctx context.Context, engine api, args []string) error {
		delivery, err := engine.SendTest(ctx, args[0], hookretry.Event{})
		if err != nil {
			return err
		}
		return waitAndShowDelivery(ctx, out, engine, delivery.ID, *timeout)
	})
}

func formatRedactedURL(ep hookretry.Endpoint) string {
	if ep.Sealed {
		return "(encrypted)"
	}
	origin := redact.Origin(ep.URL)
	if origin != ep.URL {
		origin += "/…" // The rest may be a secret.
	}
	return origin
}

func describeEndpoint(ep hookretry.Endpoint) (t table) {
	t.add("id", ep.ID)
	t.add("tenant", ep.Tenant)
	t.add("url", formatRedactedURL(ep))
	t.add("enabled", ep.Enabled)
	t.add("paused", ep.Paused)
	t.add("streak", ep.Streak)
	t.add("failing since", ep.FailingSince)
	t.add("last success", ep.LastSuccessAt)
	t.add("last failure", ep.LastFailureAt)
	t.add("last 24 hours", fmt.Sprintf("%d succeeded, %d failed", ep.RecentSuccesses, ep.RecentFailures))
	t.add("event types", cmp.Or(strings.Join(ep.EventTypes, ", "), "(all)"))
	t.add("policy", cmp.Or(ep.Policy, "(default)"))
	t.add("signed", !ep.Unsigned)
	t.add("headers", strings.Join(slices.Sorted(maps.Keys(ep.Headers)), ", "))
	if ep.MaxInFlight > 0 {
		t.add("max in flight", ep.MaxInFlight)
	}
	if ep.RateLimit.PerSecond > 0 {
		t.add("per second", ep.RateLimit.PerSecond)
	}
	t.add("created", ep.CreatedAt)
	for _, key := range slices.Sorted(maps.Keys(ep.Metadata)) {
		t.add("metadata "+key, ep.Metadata[key])
	}
	return t
}
