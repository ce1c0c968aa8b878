// Command hookretry checks and simulates retry policies, and operates an engine's database.
// Run "hookretry help" for the commands and their examples.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/redact"
)

func main() { os.Exit(run()) }

// The non-zero exit codes.
const (
	exitFailed   = 1
	exitBadInput = 2
)

// operationError marks an error that is not caused by invalid input. It results in exitFailed.
type operationError struct{ error }

func (f operationError) Unwrap() error { return f.error }

// exitCodeError is an exit code whose cause has already been printed.
type exitCodeError int

func (r exitCodeError) Error() string { return fmt.Sprint("exit code ", int(r)) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	err := newRootCommand().ExecuteContext(ctx)
	if code, ok := errors.AsType[exitCodeError](err); ok || err == nil {
		return int(code)
	}
	printError(err)
	if ctx.Err() != nil || (errors.As(err, new(operationError)) && !errors.As(err, new(*hookretry.InvalidError))) {
		return exitFailed
	}
	return exitBadInput
}

// translateAPIError rewrites an API error to name flags and commands instead of Go fields.
func translateAPIError(err error) error {
	if errors.Is(err, hookretry.ErrDisabled) {
		return fmt.Errorf("%w; enable it with \"hookretry endpoints enable\"", err)
	}
	if errors.Is(err, hookretry.ErrPaused) {
		return fmt.Errorf("%w; resume it with \"hookretry endpoints resume\"", err)
	}
	invalid, ok := errors.AsType[*hookretry.InvalidError](err)
	if !ok {
		return err
	}
	flags := strings.NewReplacer("DeliveryFilter.Status", "--status", "DeliveryFilter.EventID", "--event",
		"DeliveryFilter.EventType", "--type", "EventFilter.Type", "--type", "AuditFilter.EndpointID", "--endpoint",
		"Replay.PerSecond", "--per-second", "Since", "--since", "Until", "--until", "Cursor", "--cursor", "Limit", "--limit")
	return &hookretry.InvalidError{Field: flags.Replace(invalid.Field), Problem: strings.Replace(invalid.Problem, "before Since", "before --since", 1)}
}

func printError(err error) {
	lines := strings.Split(strings.TrimPrefix(strings.TrimSpace(err.Error()), "hookretry: "), "\n")
	for i, line := range lines {
		lines[i] = redact.EscapeControlCharacters(strings.ReplaceAll(line, "\t", "  "))
	}
	fmt.Fprintln(os.Stderr, "hookretry:", strings.Join(lines, "\n"))
}

func newRootCommand() *cobra.Command {
	version := "unknown"
	if info, ok := debug.ReadBuildInfo(); ok {
		version = cmp.Or(info.Main.Version, version)
	}
	root := &cobra.Command{
		Use:   "hookretry",
		Short: "Check and simulate webhook retry policies, and operate an engine's database",
		Long: "Check and simulate webhook retry policies, and operate an engine's database.\n\n" +
			"The exit code is 0 for success, 1 if an expectation or an operation fails, and 2 for bad input.",
		Example: `  hookretry check webhooks.yaml
  hookretry simulate --html report.html
  hookretry deliveries list --db webhooks.db --status failed --since 2h`,
		Version: version, SilenceUsage: true, SilenceErrors: true,
	}
	out := &output{}
	root.PersistentFlags().BoolVar(&out.json, "json", false, "print JSON, for scripts")
	root.AddCommand(newCheckCommand(out), newSimulateCommand(out), newEndpointsCommand(out), newDeliveriesCommand(out),
		newEventsCommand(out), newAuditCommand(out), newStatsCommand(out), newPruneCommand(out), newSchemaCommand(out),
		newImportCommand(out), newCopyCommand(out))
	root.AddCommand(newVerifyCommand(out), newAttemptsCommand(out))
	root.AddCommand(newTenantsCommand(out))
	return root
}

// newCommandGroup returns a command that only has subcommands.
func newCommandGroup(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	var examples []string
	for _, c := range commands {
		examples = append(examples, c.Example)
	}
	cmd.Example = strings.Join(examples, "\n")
	cmd.AddCommand(commands...)
	return cmd
}

// requireArgs accepts from 1 to maxCount arguments. Otherwise its error includes description.
func requireArgs(description string, maxCount int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || len(args) > maxCount {
			return fmt.Errorf("%s needs %s, as in:\n%s", cmd.Name(), description, cmd.Example)
		}
		return nil
	}
}
