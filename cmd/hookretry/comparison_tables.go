package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/hookretry/hookretry/internal/durations"
	"github.com/hookretry/hookretry/policyfile"
)

func (s *comparison) formatText() string {
	text := s.buildPolicyTable().String() + "\n"
	if expectations := s.buildExpectationTable(); expectations != nil {
		text += expectations.String() + "\n"
	}
	text += fmt.Sprintf("%s\n%s:\n%s", s.buildOutcomeTable(), lossTitle, s.buildLossTable())
	if len(s.files) > 1 {
		text += "\n* differs from the first file\n"
	}
	return text
}

func (s *comparison) formatMarkdown() string {
	text := "### Retry policy\n\n"
	if len(s.files) > 1 {
		text += "A **bold** value differs from that of the first file.\n\n"
	}
	text += s.buildPolicyTable().formatMarkdown()
	if expectations := s.buildExpectationTable(); expectations != nil {
		text += "\n### Expectations\n\n" + expectations.formatMarkdown()
	}
	return fmt.Sprintf("%s\n### Scenarios\n\n%s\n### %s\n\n%s", text, s.buildOutcomeTable().formatMarkdown(), lossTitle, s.buildLossTable().formatMarkdown())
}

// buildPolicyHeader marks the name of each policy that some file lacks.
func (s *comparison) buildPolicyHeader(label string) []markedCell {
	fileCounts := map[string]int{}
	for _, c := range s.Policies {
		fileCounts[c.key]++
	}
	row := newMarkedRow(label)
	for _, c := range s.Policies {
		row = append(row, markedCell{newMarkedRow(c.Name)[0].Text, fileCounts[c.key] < len(s.files)})
	}
	return row
}

// buildPolicyRow returns a row with one cell per policy, which is marked if its baseline has another value.
func (s *comparison) buildPolicyRow(label string, getValue func(*comparedPolicy) string) []markedCell {
	row := newMarkedRow(label)
	for _, c := range s.Policies {
		row = append(row, markedCell{cmp.Or(getValue(c), "-"), c.baseline != nil && getValue(c) != getValue(c.baseline)})
	}
	return row
}

func (s *comparison) buildPolicyTable() markedTable {
	t := markedTable{s.buildPolicyHeader("WAIT (SINCE PUBLISH)")}
	for i := range len(slices.MaxFunc(s.Policies, func(a, b *comparedPolicy) int { return len(a.Attempts) - len(b.Attempts) }).Attempts) {
		t = append(t, s.buildPolicyRow(fmt.Sprint("attempt ", i+1), func(c *comparedPolicy) string {
			if i >= len(c.Attempts) {
				return ""
			}
			return fmt.Sprintf("%s (%s)", durations.Format(c.Attempts[i].Wait), durations.Format(c.Attempts[i].SincePublish))
		}))
	}
	for i, field := range listPolicyFields(s.Policies[0].policy) {
		t = append(t, s.buildPolicyRow(field.key, func(c *comparedPolicy) string { return listPolicyFields(c.policy)[i].text }))
	}
	return append(t, s.buildPolicyRow(string(policyfile.WorstCaseWindow), func(c *comparedPolicy) string { return durations.Format(c.WorstCaseWindow) }))
}

// buildExpectationTable has a column per file. It is nil unless there are several files, with expectations.
func (s *comparison) buildExpectationTable() markedTable {
	var labels []string
	ranges, header := map[string][]any{}, []any{"EXPECTATION"}
	for i, f := range s.files {
		addExpectations := func(subject string, expectations []policyfile.Expectation) {
			for _, e := range expectations {
				label := string(e.Metric)
				if subject != "" {
					label = subject + ": " + label
				}
				if ranges[label] == nil {
					labels, ranges[label] = append(labels, label), slices.Repeat([]any{""}, len(s.files))
				}
				ranges[label][i] = e
			}
		}
		for _, key := range slices.Sorted(maps.Keys(f.Expect)) {
			addExpectations(key, f.Expect[key])
		}
		for _, scenario := range f.Scenarios {
			addExpectations(scenario.Name, scenario.Expect)
		}
		header = append(header, f.Name)
	}
	if len(s.files) < 2 || len(labels) == 0 {
		return nil
	}
	t := markedTable{newMarkedRow(header...)}
	for _, label := range labels {
		row := newMarkedRow(append([]any{label}, ranges[label]...)...)
		for i := 2; i < len(row); i++ {
			row[i].Changed = row[i].Text != row[1].Text
		}
		t = append(t, row)
	}
	return t
}

// formatPercent has 4 significant digits.
func formatPercent(share float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(share, 'g', 4, 64), 64)
	return policyfile.LostShare.Format(rounded)
}

func buildOutcomeRow(r *scenarioRun) []markedCell {
	summary, disabled, p99 := r.Summary, "", ""
	if len(summary.Disables) > 0 {
		disabled = durations.Format(summary.Disables[0].At.Round(time.Second))
	}
	if summary.Delivered > 0 {
		p99 = durations.Format(summary.Latency.P99.Round(time.Millisecond))
	}
	return newMarkedRow(r.Scenario, r.Policy, summary.Events, summary.Delivered, summary.Exhausted, summary.Dropped, summary.Missed,
		formatPercent(summary.LostShare), summary.Requests, p99, disabled)
}

func (s *comparison) buildOutcomeTable() markedTable {
	const nameColumnCount = 2
	t := markedTable{newMarkedRow("SCENARIO", "POLICY", "EVENTS", "DELIVERED", "EXHAUSTED", "DROPPED", "MISSED", "LOST", "REQUESTS", "P99 OF DELIVERED", "FIRST DISABLED AT")}
	for _, r := range s.Runs {
		row := buildOutcomeRow(r)
		if i := slices.IndexFunc(s.Runs, func(o *scenarioRun) bool { return o.Scenario == r.Scenario && o.compared == r.compared.baseline }); i >= 0 {
			for column, baselineCell := range buildOutcomeRow(s.Runs[i]) {
				row[column].Changed = column >= nameColumnCount && row[column].Text != baselineCell.Text
			}
		}
		t = append(t, row)
	}
	return t
}

func (s *comparison) buildLossTable() markedTable {
	t := markedTable{s.buildPolicyHeader("OUTAGE")}
	for i := 1; i < len(s.Policies[0].Losses); i += 2 {
		t = append(t, s.buildPolicyRow(durations.Format(s.Policies[0].Losses[i].Outage), func(c *comparedPolicy) string {
			if c.Losses[i].Disabled {
				return formatPercent(c.Losses[i].Share) + ", disabled"
			}
			return formatPercent(c.Losses[i].Share)
		}))
	}
	return t
}
