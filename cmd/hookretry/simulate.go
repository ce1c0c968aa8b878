package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/durations"
	"github.com/hookretry/hookretry/policycheck"
	"github.com/hookretry/hookretry/policyfile"
	"github.com/hookretry/hookretry/sim"
)

func newSimulateCommand(out *output) *cobra.Command {
	var htmlPath string
	var seed uint64
	format := newFormatFlag(formatText, formatJSON, formatMarkdown)
	cmd := &cobra.Command{
		Use:   "simulate [FILE...]",
		Short: "Simulate policies and compare the results",
		Long: "Show the schedules of policy files, the results of their scenarios under each policy, and the loss by outage duration.\n" +
			"With no file it shows the default policy, and with no scenarios, some built-in outages.\n" +
			"With several files, it marks each value that differs from that of the first.",
		Example: "  hookretry simulate\n  hookretry simulate today.yaml proposed.yaml --html report.html\n" +
			"  hookretry simulate --format markdown today.yaml proposed.yaml",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if ext := strings.ToLower(filepath.Ext(htmlPath)); ext == ".yaml" || ext == ".yml" || slices.Contains(paths, htmlPath) {
				return fmt.Errorf("--html would overwrite the policy file %s; pass the path of the HTML report", htmlPath)
			}
			if err := format.reconcile(out); err != nil {
				return err
			}
			s, err := newComparison(paths, seed)
			if err != nil {
				return err
			}
			bar := newProgressBar()
			err = s.runAll(cmd.Context(), bar)
			bar.clear()
			if err == nil && htmlPath != "" {
				err = writeHTMLReport(htmlPath, s)
			}
			if err != nil {
				return err
			}
			if format.selected == formatMarkdown {
				return out.print(s, s.formatMarkdown())
			}
			return out.print(s, s.formatText())
		},
	}
	format.register(cmd)
	cmd.Flags().StringVar(&htmlPath, "html", "", "also write an HTML report with charts to this `file`")
	cmd.Flags().Uint64Var(&seed, "seed", 1, "the random seed")
	return cmd
}

// comparison holds a run of each scenario under each policy.
type comparison struct {
	Policies []*comparedPolicy `json:"policies"`
	Runs     []*scenarioRun    `json:"runs"`
	seed     uint64
	files    []*policyfile.File
}

type comparedPolicy struct {
	Name            string             `json:"name"`
	Attempts        []scheduledAttempt `json:"attempts"`
	Timeout         time.Duration      `json:"timeout_ns"`
	DisableAfter    int                `json:"disable_after"`
	Options         policyOptions      `json:"options"`
	WorstCaseWindow time.Duration      `json:"worst_case_window_ns"`
	// Baseline names the policy with the same key in the first file, and Changed lists the keys of a
	// policy file in which this one differs from it.
	Baseline  string       `json:"baseline,omitempty"`
	Changed   []string     `json:"changed,omitempty"`
	Losses    []outageLoss `json:"losses"`
	policy    hookretry.Policy
	key       string // the key under policies in its file; empty for the top-level policy
	fileIndex int
	baseline  *comparedPolicy // nil in the first file, and for a key that the first file lacks
}

// scheduledAttempt is an attempt of a schedule, without jitter.
type scheduledAttempt struct {
	Wait         time.Duration `json:"wait_ns"`
	SincePublish time.Duration `json:"since_publish_ns"`
}

type outageLoss struct {
	Outage   time.Duration `json:"outage_ns"`
	Share    float64       `json:"lost_share"`
	Disabled bool          `json:"disabled"`
}

type scenarioRun struct {
	Scenario   string      `json:"scenario"`
	Policy     string      `json:"policy"`
	Summary    sim.Summary `json:"summary"`
	scenario   policyfile.Scenario
	compared   *comparedPolicy
	samples    []sample
	labelCount int // of the time axis; each label falls on a sample
}

// sample holds the counts of one time interval of a scenarioRun.
type sample struct {
	end    time.Duration
	counts map[sim.Kind]int
	streak int // of the first endpoint
}

const lossTitle = "Share lost of the events published during an outage, at 100 an hour"

func newOutageScenario(outageDuration, trafficDuration time.Duration) policyfile.Scenario {
	return policyfile.Scenario{
		Name: "down for " + durations.Format(outageDuration), Duration: trafficDuration, Endpoints: 1, Seeds: 1,
		Traffic: policyfile.Traffic{PerHour: 100}, Receiver: policyfile.Receiver{DownUntil: outageDuration},
	}
}

func listBuiltInScenarios() (scenarios []policyfile.Scenario) {
	for _, hours := range []time.Duration{1, 12, 14, 48} {
		scenarios = append(scenarios, newOutageScenario(hours*time.Hour, 72*time.Hour))
	}
	flaky := newOutageScenario(0, 72*time.Hour)
	flaky.Name = "fails 20% of requests"
	flaky.Receiver.FailureRate = 0.2
	return append(scenarios, flaky)
}

func newComparison(paths []string, seed uint64) (*comparison, error) {
	s := &comparison{seed: seed}
	var scenarios []policyfile.Scenario
	for _, path := range paths {
		f, err := policyfile.Load(path)
		if err != nil {
			return nil, err
		}
		s.addPolicy(path, "", f.Policy)
		for _, key := range slices.Sorted(maps.Keys(f.Policies)) {
			s.addPolicy(path+":"+key, key, f.Policies[key])
		}
		for _, scenario := range f.Scenarios {
			if err := policycheck.Admit(selectPolicy(f, scenario.Policy), scenario); err != nil {
				return nil, &policyfile.Error{File: path, Line: scenario.Line, Problem: err.Error()}
			}
			scenarios = addScenario(scenarios, scenario, path)
		}
		s.files = append(s.files, f)
	}
	if len(paths) == 0 {
		s.addPolicy("default", "", hookretry.DefaultPolicy())
	}
	hasFileScenarios := len(scenarios) > 0
	if !hasFileScenarios {
		scenarios = listBuiltInScenarios()
	}
	for _, scenario := range scenarios {
		for _, c := range s.Policies {
			if hasFileScenarios && c.key != scenario.Policy {
				continue
			}
			if err := policycheck.Admit(c.policy, scenario); err != nil {
				return nil, fmt.Errorf("under %s: %w", c.Name, err)
			}
			s.Runs = append(s.Runs, &scenarioRun{Scenario: scenario.Name, Policy: c.Name, scenario: scenario, compared: c})
		}
	}
	return s, nil
}

func selectPolicy(f *policyfile.File, key string) hookretry.Policy {
	if key == "" {
		return f.Policy
	}
	return f.Policies[key]
}

// addScenario appends s unless scenarios has an identical one. If only the name is the same, it adds
// path to the name.
func addScenario(scenarios []policyfile.Scenario, s policyfile.Scenario, path string) []policyfile.Scenario {
	s.Line = 0
	s.Expect = nil
	s.Seeds = 1
	if i := slices.IndexFunc(scenarios, func(o policyfile.Scenario) bool { return o.Name == s.Name }); i >= 0 {
		if fmt.Sprint(scenarios[i]) == fmt.Sprint(s) {
			return scenarios
		}
		s.Name += " (" + path + ")"
	}
	return append(scenarios, s)
}

func (s *comparison) addPolicy(name, key string, p hookretry.Policy) {
	c := &comparedPolicy{Name: name, Timeout: p.Timeout, DisableAfter: p.DisableAfter, policy: p, key: key, fileIndex: len(s.files)}
	c.Options = newPolicyOptions(p)
	c.WorstCaseWindow = p.WorstCaseWindow()
	if i := slices.IndexFunc(s.Policies, func(o *comparedPolicy) bool { return o.fileIndex == 0 && o.key == key }); i >= 0 {
		c.baseline = s.Policies[i]
		c.Baseline = c.baseline.Name
		c.Changed = listChangedKeys(c.baseline.policy, p)
	}
	var total time.Duration
	for _, wait := range p.Schedule {
		total += wait
		c.Attempts = append(c.Attempts, scheduledAttempt{wait, total})
	}
	s.Policies = append(s.Policies, c)
}

func computeRetryWindow(p hookretry.Policy) (total time.Duration) {
	for i := range p.Schedule {
		_, longest := p.WaitRange(i + 1)
		total += longest
	}
	return min(total, cmp.Or(p.MaxAge, total))
}

func (s *comparison) runAll(ctx context.Context, bar *progressBar) error {
	for _, t := range s.Runs {
		if err := t.run(ctx, s.seed, bar); err != nil {
			return err
		}
	}
	// The outage durations are multiples of a rounded step, up to about twice the longest retry window.
	longest := computeRetryWindow(slices.MaxFunc(s.Policies, func(a, b *comparedPolicy) int {
		return cmp.Compare(computeRetryWindow(a.policy), computeRetryWindow(b.policy))
	}).policy)
	step := roundUpToAxisStep(min(longest, 14*24*time.Hour)/13, time.Minute)
	for _, c := range s.Policies {
		for outageDuration := step; outageDuration <= 24*step; outageDuration += step {
			t := scenarioRun{scenario: newOutageScenario(outageDuration, outageDuration), compared: c}
			if err := t.run(ctx, s.seed, bar); err != nil {
				return err
			}
			c.Losses = append(c.Losses, outageLoss{outageDuration, t.Summary.LostShare, len(t.Summary.Disables) > 0})
		}
	}
	return nil
}

// roundUpToAxisStep rounds d up to a duration that is suitable as a chart axis step, and is a multiple
// of unit, which must be such a step too.
func roundUpToAxisStep(d, unit time.Duration) time.Duration {
	const day = 24 * time.Hour
	for _, minutes := range []time.Duration{1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720} {
		if step := minutes * time.Minute; d <= step && step%unit == 0 {
			return step
		}
	}
	for magnitude := day; ; magnitude *= 10 {
		for _, step := range []time.Duration{magnitude, 2 * magnitude, 5 * magnitude} {
			if d <= step && step%unit == 0 {
				return step
			}
		}
	}
}

func (t *scenarioRun) run(ctx context.Context, seed uint64, bar *progressBar) error {
	counts := map[sim.Kind]int{}
	w, err := policycheck.NewWorld(sim.Config{
		Engine: hookretry.Config{Policy: t.compared.policy}, Seed: seed, MaxTimeline: 1, Watch: func(e sim.Entry) { counts[e.Kind]++ },
	}, t.scenario)
	if err != nil {
		return err
	}
	const maxSampleCount = 120
	const maxLabelIntervals = 7
	endTime := t.scenario.Duration + computeRetryWindow(t.compared.policy) + time.Minute
	sampleInterval := roundUpToAxisStep(endTime/maxSampleCount, time.Minute)
	labelInterval := roundUpToAxisStep(endTime/maxLabelIntervals, sampleInterval)
	endTime = (endTime + labelInterval - 1).Truncate(labelInterval)
	t.samples = []sample{{}}
	t.labelCount = int(endTime/labelInterval) + 1
	for ; w.Elapsed() < endTime; counts = map[sim.Kind]int{} {
		bar.showProgress(t.scenario.Name, float64(w.Elapsed())/float64(endTime))
		if err := w.Run(ctx, sampleInterval); err != nil {
			return err
		}
		// This bounds the memory of the store. The summary has already counted the finished deliveries.
		if _, err := w.Engine.Prune(ctx, w.Clock().Now()); err != nil {
			return err
		}
		ep, err := w.Engine.Endpoint(ctx, "endpoint-1")
		if err != nil {
			return err
		}
		t.samples = append(t.samples, sample{w.Elapsed(), counts, ep.Streak})
	}
	err = w.RunUntilIdle(ctx)
	t.Summary = w.Summary()
	return err
}
