// Package attemptlog verifies that the attempt log of any webhook sender follows a policy, by
// replaying it through the transition functions of package hookretry. In a test:
//
//	attemptlog.Test(t, "webhooks.yaml", "attempts.csv", attemptlog.Options{})
//
// The command "hookretry verify" does the same, and [Export] writes an engine's own log. The format
// is in docs/verify.md.
package attemptlog

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/policyfile"
)

// The values of the fields of Options that are zero.
const (
	DefaultTolerance   = 30 * time.Second
	DefaultMaxFindings = 10
)

// Options describes a log and how strictly it is verified. The zero value is valid.
type Options struct {
	// Tolerance is how late a retry may start. It is DefaultTolerance if zero.
	Tolerance time.Duration
	// Columns maps a standard column name, such as "started_at", to its name in the log.
	Columns map[string]string
	// TimeLayout is the layout of the timestamps, for time.Parse. If it is empty, they are ISO 8601
	// or Unix time.
	TimeLayout string
	// Location applies to timestamps without a UTC offset. It is UTC if nil.
	Location *time.Location
	// LogStart and LogEnd extend the period for which the log is complete, which is otherwise from
	// its earliest started_at to its latest.
	LogStart, LogEnd time.Time
	// Policies are those that the column policy_name can select.
	Policies map[string]hookretry.Policy
	// MaxFindings limits the findings that are listed for each kind. All are counted. It is
	// DefaultMaxFindings if zero.
	MaxFindings int
	// OnProgress, if set, is called periodically with the number of rows read, and of those replayed.
	OnProgress func(readCount, replayedCount int)
}

// progressInterval is the number of rows between two checks of the context and calls of OnProgress.
const progressInterval = 4096

func (o *Options) reportProgress(ctx context.Context, readCount, replayedCount int) error {
	if o.OnProgress != nil {
		o.OnProgress(readCount, replayedCount)
	}
	return ctx.Err()
}

// Verify reads a log in CSV or JSON Lines and compares it with policy. Violations are in the report.
// The error is for an invalid policy, option or log, or is that of ctx.
func Verify(ctx context.Context, policy hookretry.Policy, input io.Reader, options Options) (Report, error) {
	if options.Tolerance < 0 || options.MaxFindings < 0 {
		return Report{}, fmt.Errorf("the tolerance (%v) and the maximum number of findings (%d) must not be negative", options.Tolerance, options.MaxFindings)
	}
	options.Tolerance = cmp.Or(options.Tolerance, DefaultTolerance)
	options.MaxFindings = cmp.Or(options.MaxFindings, DefaultMaxFindings)
	options.Location = cmp.Or(options.Location, time.UTC)
	policies, err := buildPolicyBounds(policy, options.Policies)
	if err != nil {
		return Report{}, err
	}
	log, err := readLog(ctx, input, &options)
	if err != nil {
		return Report{}, err
	}
	return replayLog(ctx, log, policies, &options)
}

// TB is the subset of testing.TB that Test uses.
type TB interface {
	Helper()
	Context() context.Context
	Errorf(format string, args ...any)
	Logf(format string, args ...any)
}

// Test fails t unless the log at logPath follows the policy file at policyPath, whose named policies
// replace options.Policies. On success it logs the report, which lists what could not be judged.
func Test(t TB, policyPath, logPath string, options Options) {
	t.Helper()
	switch report, err := verifyFiles(t.Context(), policyPath, logPath, options); {
	case err != nil:
		t.Errorf("%v", err)
	case !report.OK:
		t.Errorf("%s:\n%s", logPath, report)
	default:
		t.Logf("%s:\n%s", logPath, report)
	}
}

func verifyFiles(ctx context.Context, policyPath, logPath string, options Options) (Report, error) {
	file, err := policyfile.Load(policyPath)
	if err != nil {
		return Report{}, err
	}
	input, err := os.Open(logPath)
	if err != nil {
		return Report{}, err
	}
	defer func() { _ = input.Close() }()
	options.Policies = file.Policies
	report, err := Verify(ctx, file.Policy, input, options)
	if err != nil {
		return Report{}, fmt.Errorf("%s: %w", logPath, err)
	}
	return report, nil
}
