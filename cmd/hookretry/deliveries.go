package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/durations"
)

func newDeliveriesCommand(out *output) *cobra.Command {
	newSubcommand := func(verb, short string, operation func(api, context.Context, string) error) *cobra.Command {
		return withDatabase(&cobra.Command{
			Use: verb + " ID", Short: short, Args: requireArgs("one delivery's id", 1), Example: "  hookretry deliveries " + verb + " --db webhooks.db dlv_...",
		}, func(ctx context.Context, engine api, args []string) error {
			if err := operation(engine, ctx, args[0]); err != nil {
				return err
			}
			return showDelivery(ctx, out, engine, args[0])
		})
	}
	return newCommandGroup("deliveries", "Browse the delivery log, redeliver and cancel", newListDeliveriesCommand(out),
		newSubcommand("show", "Show a delivery and its attempts", func(api, context.Context, string) error { return nil }),
		newSubcommand("redeliver", "Queue one more attempt for the running engine", api.Redeliver),
		newSubcommand("cancel", "Cancel a pending delivery, or keep a failed one from being recovered", api.CancelDelivery), newWaitCommand(out),
		newReplayCommand(out, "recover", "Redeliver an endpoint's failed deliveries", api.Recover),
		newReplayCommand(out, "backfill", "Deliver the events that an endpoint missed while it was disabled", api.Backfill))
}

func newListDeliveriesCommand(out *output) *cobra.Command {
	var f hookretry.DeliveryFilter
	cmd := &cobra.Command{
		Use: "list", Short: "List deliveries, newest first", Example: "  hookretry deliveries list --db webhooks.db --endpoint acme-orders --status failed --since 2h",
	}
	cmd.Flags().StringVar(&f.EndpointID, "endpoint", "", "filter by endpoint id")
	cmd.Flags().StringVar(&f.EventID, "event", "", "filter by event id")
	cmd.Flags().StringVar(&f.EventType, "type", "", "filter by event type")
	cmd.Flags().StringVar((*string)(&f.Status), "status", "", "pending, succeeded or failed")
	addTimeFlags(cmd, &f.Since, &f.Until)
	addPaginationFlags(cmd, &f.Cursor, &f.Limit)
	return withDatabase(cmd, func(ctx context.Context, engine api, _ []string) error {
		page, err := engine.ListDeliveries(ctx, f)
		if err != nil {
			return err
		}
		return printPage(out, page, []any{"ID", "PUBLISHED", "TYPE", "ENDPOINT", "STATUS", "ATTEMPTS", "NEXT", "LAST ATTEMPT", "LAST STATUS"}, func(d hookretry.Delivery) []any {
			lastStatus := ""
			if d.LastStatusCode != 0 {
				lastStatus = fmt.Sprint(d.LastStatusCode)
			}
			return []any{d.ID, d.PublishedAt, d.EventType, d.EndpointID, formatStatus(d), d.Attempts, d.NextAttemptAt, d.LastAttemptAt, lastStatus}
		})
	})
}

func formatStatus(d hookretry.Delivery) string {
	if d.Reason == "" {
		return string(d.Status)
	}
	return fmt.Sprintf("%s (%s)", d.Status, d.Reason)
}

func showDelivery(ctx context.Context, out *output, engine api, id string) error {
	d, err := engine.Delivery(ctx, id)
	if err != nil {
		return err
	}
	attempts, err := engine.Attempts(ctx, id)
	if err != nil {
		return err
	}
	var details, log table
	details.add("id", d.ID)
	if d.ImportedID != "" {
		details.add("imported id", d.ImportedID)
	}
	details.add("event", d.EventID)
	details.add("type", d.EventType)
	details.add("endpoint", d.EndpointID)
	details.add("tenant", d.Tenant)
	details.add("status", formatStatus(d))
	details.add("attempts", d.Attempts)
	details.add("published", d.PublishedAt)
	details.add("next attempt", d.NextAttemptAt)
	log.add("ATTEMPT", "START", "DURATION", "OUTCOME", "RESPONSE")
	for _, a := range attempts {
		outcome, response := string(a.Outcome), strings.TrimSpace(fmt.Sprintf("%d %.200s", a.StatusCode, a.Response))
		if a.StatusCode == 0 {
			response = fmt.Sprintf("%s: %s", a.Kind, a.Error)
		}
		if a.Late {
			outcome += " (late)"
		}
		log.add(a.Number, a.Start, a.Duration, outcome, response)
	}
	text := details.String() + "\n" + log.String()
	if len(attempts) > 0 {
		text += formatResponseHeaders(attempts[len(attempts)-1].ResponseHeaders)
	}
	return out.print(struct {
		hookretry.Delivery
		Log []hookretry.Attempt `json:"log"`
	}{d, attempts}, text)
}

func formatResponseHeaders(headers map[string]string) string {
	if len(headers) == 0 {
		return ""
	}
	var t table
	t.add("LAST RESPONSE HEADER", "VALUE")
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		t.add(name, headers[name])
	}
	return "\n" + t.String()
}

func newWaitCommand(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use: "wait ID", Short: "Wait until a delivery finishes, and exit with 0 if it succeeded",
		Args: requireArgs("one delivery's id", 1), Example: "  hookretry deliveries wait --db webhooks.db dlv_... --timeout 5m",
	}
	timeout := addTimeoutFlag(cmd)
	return withDatabase(cmd, func(ctx context.Context, engine api, args []string) error {
		return waitAndShowDelivery(ctx, out, engine, args[0], *timeout)
	})
}

// timeoutFlag is a flag value that accepts a positive duration.
type timeoutFlag struct{ duration *time.Duration }

func (f timeoutFlag) String() string { return f.duration.String() }
func (timeoutFlag) Type() string     { return "duration" }

func (f timeoutFlag) Set(text string) (err error) {
	if *f.duration, err = durations.Parse(text); err == nil && *f.duration <= 0 {
		return errors.New("must be positive")
	}
	return err
}

func addTimeoutFlag(cmd *cobra.Command) *time.Duration {
	timeout := 30 * time.Second
	cmd.Flags().Var(timeoutFlag{&timeout}, "timeout", "how long to wait for the running engine to finish the delivery")
	return &timeout
}

// waitAndShowDelivery returns an error unless the delivery succeeds within timeout.
func waitAndShowDelivery(ctx context.Context, out *output, engine api, id string, timeout time.Duration) error {
	waitCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	delivery, err := engine.WaitForDelivery(waitCtx, id)
	if err != nil && !errors.Is(waitCtx.Err(), context.DeadlineExceeded) {
		return err
	}
	if err := showDelivery(ctx, out, engine, id); err != nil {
		return err
	}
	switch {
	case err != nil:
		return fmt.Errorf("delivery %s did not finish within --timeout %v; this command sends nothing, so an engine must be running", id, timeout)
	case delivery.Status != hookretry.StatusSucceeded:
		return fmt.Errorf("delivery %s %s", id, formatStatus(delivery))
	}
	return nil
}

func newReplayCommand(out *output, verb, short string, replay func(api, context.Context, string, hookretry.Replay) (int, error)) *cobra.Command {
	var options hookretry.Replay
	cmd := &cobra.Command{
		Use: verb + " ENDPOINT", Short: short, Args: requireArgs("one endpoint's id", 1),
		Example: "  hookretry deliveries " + verb + " --db webhooks.db acme-orders --since 3d",
	}
	addTimeFlags(cmd, &options.Since, &options.Until)
	cmd.Flags().IntVar(&options.PerSecond, "per-second", 0, "deliveries that become due per second (default 100, or half of the endpoint's rate limit)")
	return withDatabase(cmd, func(ctx context.Context, engine api, args []string) error {
		queuedCount, err := replay(engine, ctx, args[0], options)
		if err != nil && queuedCount > 0 {
			err = fmt.Errorf("%w; %d deliveries were queued before that, and it is safe to run again", err, queuedCount)
		}
		if err != nil {
			return err
		}
		return out.print(map[string]int{"queued": queuedCount}, fmt.Sprintf("Deliveries queued: %d. The running engine sends them.\n", queuedCount))
	})
}
