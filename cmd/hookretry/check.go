package main

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/spf13/cobra"

	"github.com/hookretry/hookretry/internal/redact"
	"github.com/hookretry/hookretry/policycheck"
	"github.com/hookretry/hookretry/policyfile"
)

// fileResult is a file's report, or the error that prevented it.
type fileResult struct {
	policycheck.Report
	Error string `json:"error,omitempty"`
	// ErrorLine is zero if the error is not in the file's content.
	ErrorLine int `json:"error_line,omitempty"`
}

func newCheckCommand(out *output) *cobra.Command {
	format := newFormatFlag(formatText, formatJSON, formatGitHub, formatJUnit)
	cmd := &cobra.Command{
		Use:   "check FILE...",
		Short: "Verify the expectations in policy files",
		Long: "Verify the expectations in policy files, by running the real engine in simulated time.\n\n" +
			"The exit code is 0 if all checks pass, 1 if an expectation fails, and 2 for bad input. A file looks like this:\n\n" +
			"  policy:\n    schedule: [0s, 1m, 5m, 30m, 2h, 10h]\n    timeout: 10s\n    disable_after: 50\n" +
			"  expect:\n    attempts: 6\n    window: {min: 12h, max: 13h}\n    survives_outage: 12h",
		Example: "  hookretry check webhooks.yaml\n  hookretry check --json policies/*.yaml\n  hookretry check --format github webhooks.yaml",
		Args:    requireArgs("a policy file", math.MaxInt),
		RunE: func(cmd *cobra.Command, paths []string) error {
			if err := format.reconcile(out); err != nil {
				return err
			}
			results, exitCode, bar := make([]fileResult, len(paths)), 0, newProgressBar()
			for i, path := range paths {
				results[i] = checkFile(cmd.Context(), path, bar)
				switch {
				case cmd.Context().Err() != nil:
					return cmd.Context().Err()
				case results[i].Error != "":
					exitCode = exitBadInput
					if format.selected != formatGitHub { // The runner also reads workflow commands from stderr.
						printError(errors.New(results[i].Error))
					}
				case !results[i].OK:
					exitCode = max(exitCode, exitFailed)
				}
			}
			text, err := formatCheckResults(format.selected, results)
			if err = cmp.Or(err, out.print(results, text)); err != nil {
				return err
			}
			return exitCodeError(exitCode)
		},
	}
	format.register(cmd)
	return cmd
}

func checkFile(ctx context.Context, path string, bar *progressBar) (result fileResult) {
	defer bar.clear()
	f, err := policyfile.Load(path)
	if err == nil {
		f.Name = redact.EscapeControlCharacters(path)
		result.Report, err = policycheck.Check(ctx, f, bar.showProgress)
	}
	if err != nil {
		result.File, result.Results, result.Error = path, []policycheck.Result{}, err.Error()
	}
	if fileErr, ok := errors.AsType[*policyfile.Error](err); ok {
		result.ErrorLine = fileErr.Line
	}
	return result
}
