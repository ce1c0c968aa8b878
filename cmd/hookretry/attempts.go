package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/attemptlog"
)

func newAttemptsCommand(out *output) *cobra.Command {
	var options attemptlog.ExportOptions
	cmd := &cobra.Command{
		Use: "export", Short: "Write the attempt log to standard output, in the format that verify reads",
		Example: "  hookretry attempts export --db webhooks.db --since 7d > attempts.csv",
	}
	cmd.Flags().StringVar((*string)(&options.Format), "format", string(attemptlog.FormatCSV), "csv or jsonl; --json selects jsonl")
	cmd.Flags().StringVar(&options.EndpointID, "endpoint", "", "filter by endpoint id")
	addTimeFlags(cmd, &options.Since, &options.Until)
	return newCommandGroup("attempts", "Export the attempt log", withDatabase(cmd, func(ctx context.Context, engine api, _ []string) error {
		if out.json && !cmd.Flags().Changed("format") {
			options.Format = attemptlog.FormatJSONLines
		}
		bar := newProgressBar()
		defer bar.clear()
		if term.IsTerminal(int(os.Stderr.Fd())) && !term.IsTerminal(int(os.Stdout.Fd())) {
			totalCount, err := engine.CountDeliveries(ctx, hookretry.DeliveryFilter{EndpointID: options.EndpointID, Until: options.Until})
			if err != nil {
				return err
			}
			exportedCount := 0
			options.OnProgress = func(rowCount int) {
				exportedCount++
				bar.showProgress(fmt.Sprintf("exporting: %d rows", rowCount), float64(exportedCount)/float64(max(totalCount, exportedCount)))
			}
		}
		return attemptlog.Export(ctx, engine, os.Stdout, options)
	}))
}
