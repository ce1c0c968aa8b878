package policyfile_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/policyfile"
)

func TestParseReadsPolicyOptions(t *testing.T) {
	file := Must(policyfile.Parse("p", []byte(`policy:
  retry_on: [408, 429]
  no_retry_on: [400-499, 3xx, 501, 505 - 511]
  max_age: 3 days
  streak_counts: attempts
  jitter: full
  disable_after_failing: P5D
`)))
	RequireEqual(t, "the policy", file.Policy, hookretry.Policy{
		Schedule: hookretry.DefaultPolicy().Schedule, Timeout: 10 * time.Second, DisableAfter: hookretry.NeverDisable,
		RetryOn:   []hookretry.StatusRange{{Min: 408, Max: 408}, {Min: 429, Max: 429}},
		NoRetryOn: []hookretry.StatusRange{{Min: 400, Max: 499}, {Min: 300, Max: 399}, {Min: 501, Max: 501}, {Min: 505, Max: 511}},
		MaxAge:    72 * time.Hour, StreakCountsAttempts: true, FullJitter: true, DisableAfterFailing: 120 * time.Hour,
	})
}

func TestParseResolvesMergeKeys(t *testing.T) {
	file := Must(policyfile.Parse("p", []byte(`x-slow: &slow {timeout: 30s, warn_after: 1}
policy: &base {timeout: 5s, disable_after: 7}
policies:
  inherited: {<<: *base}
  overridden: &overridden {timeout: 1s, <<: *base}
  ordered: {<<: [*slow, *base]}
  nested: {<<: [*overridden, *slow], disable_after: 9}
`)))
	for name, expected := range map[string]string{"inherited": "5s 7 0", "overridden": "1s 7 0", "ordered": "30s 7 1", "nested": "1s 9 1"} {
		policy := file.Policies[name]
		RequireEqual(t, name, fmt.Sprint(policy.Timeout, policy.DisableAfter, policy.WarnAfter), expected)
	}
}

func TestParseAcceptsJoinedEmojiAndUppercasePresets(t *testing.T) {
	const name = "\U0001F468\u200d\U0001F3A8"
	scenario := Must(policyfile.Parse("p", []byte("scenarios: [{name: "+name+", traffic: {burst: 1}, receiver: DEAD}]"))).Scenarios[0]
	RequireEqual(t, "the name", scenario.Name, name)
	RequireEqual(t, "the receiver is down", scenario.Receiver.DownUntil > 0, true)
}

const tabIndentedJSON = "{\n\t\"$schema\": \"policy.schema.json\",\n\t\"policy\": {\n\t\t\"schedule\": [\"0s\", \"5 min\"],\n\t\t\"disable_after\": 3,\n\t\t\"timeout\": \"PT5S\"\n\t}\n}\n"

func TestParseReadsJSON(t *testing.T) {
	RequireEqual(t, "the policy", Must(policyfile.Parse("p", []byte(tabIndentedJSON))).Policy,
		hookretry.Policy{Schedule: hookretry.Schedule{0, 5 * time.Minute}, DisableAfter: 3, Timeout: 5 * time.Second})
}

func TestPolicyErrorNamesLineAndCause(t *testing.T) {
	exponentialMerges := "x-0: &m0 {}\n"
	for i := range 60 {
		exponentialMerges += fmt.Sprintf("x-%d: &m%[1]d {<<: [*m%d, *m%[2]d]}\n", i+1, i)
	}
	for _, c := range [][2]string{
		{"policy:\n  max_age: 1m\n  schedule: [5m]", "2: max_age is 1m0s, and must be at least the wait before attempt 1"},
		{"policy:\n  timeout: 1s\n  retry_on: [429]", "3: retry_on has 429, which is retried anyway"},
		{"policy:\n  no_retry_on: [499-400]", "2: no_retry_on has 499-400, and needs statuses from 300"},
		{"policy:\n  no_retry_on: [2xx]", "2: no_retry_on has 200-299"},
		{"policy:\n  no_retry_on: [400 404]", `2: item 1 of no_retry_on is "400 404", and must be a status or a range`},
		{"policy:\n  streak_counts: requests", `2: streak_counts is "requests", and must be deliveries or attempts`},
		{"policy:\n  jitter: equal", `2: jitter is "equal", and must be from 0 to 1, from 0% to 100%, or full`},
		{"policy:\n  disable_after: 5 days", `2: disable_after is "5 days", and must be a count; for a duration, the policy has disable_after_failing`},
		{"policy:\n  disable_after_failing: 5s", "2: disable_after_failing is 5s, and must be at least 1m"},
		{"x-base: &base\n  timeout: 2h\npolicy: {<<: *base}", "2: timeout is 2h0m0s"},
		{"```yaml\npolicy: {}\n```", "1: not valid YAML: the line is a Markdown code fence"},
		{"policy:\n  <<: base", "2: << must be a mapping"},
		{"policy: &self {<<: *self}", "1: policy merges itself"},
		{exponentialMerges + "policy: *m60", "62: policy merges itself, or more than 100 mappings"},
		{"policy:\n  <<: *base", "1: not valid YAML: unknown anchor 'base'"},
		{strings.Replace(tabIndentedJSON, "3,", "3", 1), "5: not valid JSON: a comma is missing"},
		{strings.Replace(tabIndentedJSON, "],", "]", 1), "4: not valid JSON: a comma is missing"},
		{"\ufeff" + strings.Replace(tabIndentedJSON, `"0s",`, `"0s"`, 1), "4: not valid JSON: a comma is missing"},
		{strings.TrimSuffix(tabIndentedJSON, "}\n"), "7: not valid JSON: unexpected end"},
		{strings.Replace(tabIndentedJSON, `"timeout":`, `"timeout"`, 1), "6: not valid JSON: invalid character '\"' after object key"},
	} {
		_, err := policyfile.Parse("p.yaml", []byte(c[0]))
		RequireErrorContains(t, err, "p.yaml:"+c[1])
	}
	_, err := policyfile.Parse("p.yaml", []byte("base: &base {timeout: 1s}"))
	RequireErrorContains(t, err, "a top-level key that starts with x-")
}
