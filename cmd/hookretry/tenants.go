package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/hookretry/hookretry"
)

func newTenantsCommand(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete NAME", Short: "Permanently delete a tenant's endpoints, events, deliveries and audit entries",
		Args: requireArgs("one tenant's name", 1), Example: "  hookretry tenants delete --db webhooks.db acme --yes",
	}
	confirmed := cmd.Flags().Bool("yes", false, "confirm the deletion, which cannot be undone")
	return newCommandGroup("tenants", "Delete a tenant", withEngine(cmd, func(ctx context.Context, engine *hookretry.Engine, args []string) error {
		tenant := engine.Tenant(args[0])
		endpointCount, err := tenant.CountEndpoints(ctx, hookretry.EndpointFilter{})
		if err != nil {
			return err
		}
		eventCount, err := tenant.CountEvents(ctx, hookretry.EventFilter{})
		if err != nil {
			return err
		}
		summary := fmt.Sprintf("tenant %q (endpoints: %d, events: %d)", args[0], endpointCount, eventCount)
		if !*confirmed {
			return &hookretry.InvalidError{Field: "--yes", Problem: "is required to delete " + summary + " permanently"}
		}
		if err := engine.DeleteTenant(ctx, args[0]); err != nil {
			return fmt.Errorf("%w; it is safe to run again", err)
		}
		return out.print(map[string]int{"endpoints": endpointCount, "events": eventCount}, "Deleted "+summary+".\n")
	}))
}
