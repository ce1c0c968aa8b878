package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/hookretry/hookretry/attemptlog"
	"github.com/hookretry/hookretry/internal/durations"
	"github.com/hookretry/hookretry/policyfile"
)

func newVerifyCommand(out *output) *cobra.Command {
	var options attemptlog.Options
	var policyPath, policyName, tolerance, timeZone string
	cmd := &cobra.Command{
		Use:   "verify --policy FILE [LOG]",
		Short: "Verify that a sender's attempt log follows a policy",
		Long: "Verify that the attempt log of any sender follows a policy.\n\n" +
			"LOG is CSV or JSON Lines, in any order, and is standard input if it is - or omitted. Its columns are\n" +
			"delivery_id, endpoint_id, started_at and status_code (empty for no response), and optionally finished_at,\n" +
			"retry_after, policy_name and row_type (attempt if empty; docs/verify.md lists the others).\n\n" +
			"The exit code is 0 if there is no violation, 1 if there is one, and 2 for bad input.",
		Example: "  hookretry verify --policy webhooks.yaml attempts.csv\n" +
			"  hookretry verify --policy webhooks.yaml --column delivery_id=msg_id,started_at=created_at --tolerance 2m attempts.jsonl\n" +
			"  hookretry attempts export --db webhooks.db | hookretry verify --policy webhooks.yaml",
		Args: cobra.MaximumNArgs(1),
	}
	flags := cmd.Flags()
	flags.StringVar(&policyPath, "policy", "", "the policy file (required)")
	flags.StringVar(&policyName, "policy-name", "", "use this named policy of the file for endpoints without a policy_name")
	flags.StringVar(&tolerance, "tolerance", durations.Format(attemptlog.DefaultTolerance), "how late a retry may start")
	flags.StringToStringVar(&options.Columns, "column", nil, "the log's name for a column, as in started_at=created_at; repeatable")
	flags.StringVar(&options.TimeLayout, "time-layout", "", "the Go layout of the timestamps, if they are neither ISO 8601 nor Unix time")
	flags.StringVar(&timeZone, "time-zone", "UTC", "the IANA time zone of timestamps without an offset")
	flags.Var(timeFlag{&options.LogStart}, "log-start", "the log is complete from this time (default its first row)")
	flags.Var(timeFlag{&options.LogEnd}, "log-end", "the log is complete until this time (default its last row)")
	flags.IntVar(&options.MaxFindings, "max-findings", attemptlog.DefaultMaxFindings, "findings to list of each kind")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if policyPath == "" {
			return fmt.Errorf("verify needs --policy, as in:\n%s", cmd.Example)
		}
		if options.MaxFindings < 1 {
			return errors.New("--max-findings must be at least 1")
		}
		if options.Tolerance, err = durations.Parse(tolerance); err != nil {
			return fmt.Errorf("--tolerance: %w", err)
		}
		options.Tolerance = max(options.Tolerance, time.Nanosecond) // Zero would select the default.
		if options.Location, err = time.LoadLocation(timeZone); err != nil {
			return fmt.Errorf("--time-zone: %w", err)
		}
		file, err := policyfile.Load(policyPath)
		if err != nil {
			return err
		}
		if policyName != "" {
			var found bool
			if file.Policy, found = file.Policies[policyName]; !found {
				return fmt.Errorf("--policy-name: %s has no policy %q", policyPath, policyName)
			}
		}
		report, err := verifyLog(cmd, file, args, options)
		if err != nil {
			return err
		}
		if err := out.print(report, report.String()); err != nil || report.OK {
			return err
		}
		return exitCodeError(exitFailed)
	}
	return cmd
}

// verifyLog verifies the file that args names, or standard input.
func verifyLog(cmd *cobra.Command, file *policyfile.File, args []string, options attemptlog.Options) (report attemptlog.Report, err error) {
	input, name := os.Stdin, "standard input"
	if len(args) == 1 && args[0] != "-" {
		name = args[0]
		if input, err = os.Open(name); err != nil {
			return report, err
		}
		defer func() { _ = input.Close() }()
	}
	info, err := input.Stat()
	if err != nil {
		return report, err
	}
	if len(args) == 0 && info.Mode()&os.ModeCharDevice != 0 {
		return report, fmt.Errorf("verify needs a log, as a file or on standard input, as in:\n%s", cmd.Example)
	}
	bar := newProgressBar()
	defer bar.clear()
	options.Policies = file.Policies
	options.OnProgress = func(readCount, replayedCount int) {
		if replayedCount > 0 {
			bar.showProgress(fmt.Sprintf("replaying %d rows", readCount), 0.5+0.5*float64(replayedCount)/float64(readCount))
			return
		}
		readShare := 0.0 // The size of a pipe is unknown.
		if offset, err := input.Seek(0, io.SeekCurrent); err == nil && info.Size() > 0 {
			readShare = float64(offset) / float64(info.Size())
		}
		bar.showProgress(fmt.Sprintf("reading: %d rows", readCount), 0.5*readShare)
	}
	if report, err = attemptlog.Verify(cmd.Context(), file.Policy, input, options); err != nil {
		return report, fmt.Errorf("%s: %w", name, err)
	}
	return report, nil
}
