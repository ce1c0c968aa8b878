package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

// changeValue sets v to a different value.
func changeValue(t *testing.T, v reflect.Value) {
	switch {
	case v.Kind() == reflect.Bool:
		v.SetBool(!v.Bool())
	case v.CanInt():
		v.SetInt(v.Int() + 1)
	case v.CanFloat():
		v.SetFloat(v.Float() + 1e-6)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
	default:
		t.Fatalf("changeValue has no case for %v", v.Type())
	}
}

// TestComparisonShowsEveryPolicyField fails when Policy gains a field that simulate does not show.
func TestComparisonShowsEveryPolicyField(t *testing.T) {
	for field := range reflect.TypeFor[hookretry.Policy]().Fields() {
		changed := hookretry.DefaultPolicy()
		changeValue(t, reflect.ValueOf(&changed).Elem().FieldByIndex(field.Index))
		var s comparison
		s.addPolicy("p", "", hookretry.DefaultPolicy())
		s.addPolicy("p", "", changed)
		RequireEqual(t, "the keys that change with "+field.Name, len(s.Policies[1].Changed), 1)

		var encoded []string
		for _, c := range s.Policies {
			c.WorstCaseWindow, c.Baseline, c.Changed, c.Losses = 0, "", nil, []outageLoss{{Outage: time.Hour}}
			encoded = append(encoded, string(Must(json.Marshal(c))))
		}
		path := filepath.Join(t.TempDir(), "report.html")
		RequireNoError(t, writeHTMLReport(path, &s))
		RequireEqual(t, field.Name+" is shown in JSON, text, Markdown and HTML", []bool{
			encoded[0] != encoded[1], strings.Contains(s.formatText(), " *\n"), strings.Contains(s.formatMarkdown(), "| **"),
			strings.Contains(string(Must(os.ReadFile(path))), "<mark>"),
		}, []bool{true, true, true, true})
	}
}

func TestTimeAxisLabelsAreRoundAndFallOnSamples(t *testing.T) {
	for duration, expectedStep := range map[time.Duration]time.Duration{
		7 * time.Minute: 2 * time.Minute, 9 * time.Hour: 2 * time.Hour, 85 * time.Hour: 24 * time.Hour, 365 * 24 * time.Hour: 100 * 24 * time.Hour,
	} {
		run := scenarioRun{scenario: newOutageScenario(duration, duration), compared: &comparedPolicy{policy: hookretry.Policy{Schedule: hookretry.Schedule{0}}}}
		run.scenario.Traffic.PerHour = 0.1
		RequireNoError(t, run.run(t.Context(), 1, newProgressBar()))
		samplesPerLabel, remainder := (len(run.samples)-1)/(run.labelCount-1), (len(run.samples)-1)%(run.labelCount-1)
		RequireEqual(t, "the step for "+duration.String(), run.samples[samplesPerLabel].end, expectedStep)
		RequireEqual(t, "the samples after the last label", remainder, 0)
	}
}

func TestMarkdownKeepsTextLiteral(t *testing.T) {
	for text, expected := range map[string]string{
		"1.5s": "1.5s", "@team #1 :tada:": "`@team #1 :tada:`", "www.1a": "`www.1a`", "[a](b)": "`[a](b)`", `a\|b`: "<code>a&#92;&#124;b</code>",
	} {
		RequireEqual(t, text, escapeMarkdown(text), expected)
	}
}
