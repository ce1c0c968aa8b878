package policyfile_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/policyfile"
)

const fullFile = `policy:
  schedule: [0, 90s, 1h 30m, 1.5h, 1d]
  timeout: 5s
  disable_after: never
  jitter: 10%
  max_retry_after: 1h
  disable_on_gone: true
  min_failing_time: 3d
  warn_after: 5
policies:
  chat:
    schedule: {attempts: 5, initial: 30s, factor: 3, max: 5m}
    expect: {attempts: 5}
expect:
  window: {min: 12h}
scenarios:
  - name: café
    policy: chat
    traffic: {burst: 3}
    receiver: {down: {from: 1h, until: 2h}, failure_rate: 0.5, latency: 1s, script: [500, 200], max_per_second: 2}
    expect: {disabled: never, disabled_within: 1h}
`

func TestParseReadsEveryKey(t *testing.T) {
	f := Must(policyfile.Parse("p", []byte(fullFile)))
	RequireEqual(t, "the policy", f.Policy, hookretry.Policy{
		Schedule: hookretry.Schedule{0, 90 * time.Second, 90 * time.Minute, 90 * time.Minute, 24 * time.Hour}, Timeout: 5 * time.Second,
		DisableAfter: hookretry.NeverDisable, Jitter: 0.1, MaxRetryAfter: time.Hour, DisableOnGone: true, MinFailingTime: 72 * time.Hour, WarnAfter: 5,
	})
	RequireEqual(t, "the exponential schedule", fmt.Sprint(f.Policies["chat"].Schedule), "[0s 30s 1m30s 4m30s 5m0s]")
	RequireEqual(t, "expectations", fmt.Sprint(f.Expect, f.Scenarios[0].Expect), "map[:[at least 12h] chat:[5]] [0 at most 1h]")
	RequireEqual(t, "the receiver", f.Scenarios[0].Receiver,
		policyfile.Receiver{DownFrom: time.Hour, DownUntil: 2 * time.Hour, FailureRate: 0.5, Latency: time.Second, Script: []int{500, 200}, MaxPerSecond: 2})
	RequireEqual(t, "the checked-in policy", Must(policyfile.Load("../examples/policy.yaml")).Policy, hookretry.DefaultPolicy())
}

func TestParseIgnoresEncodingAndWhitespaceDifferences(t *testing.T) {
	expected := Must(policyfile.Parse("p", []byte(fullFile)))
	for name, text := range map[string]string{
		"a byte-order mark": "\ufeff" + fullFile, "CRLF": strings.ReplaceAll(fullFile, "\n", "\r\n"), "no last newline": strings.TrimSpace(fullFile),
		"trailing spaces": strings.ReplaceAll(fullFile, "\n", "  \n"), "a closing marker": fullFile + "---\n",
		"UTF-16": string(Must(binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+fullFile))))),
	} {
		RequireEqual(t, name, Must(policyfile.Parse("p", []byte(text))), expected)
	}
}

func TestParseErrorNamesLineAndCause(t *testing.T) {
	const scenario = "scenarios:\n- name: a\n  "
	for text, expected := range map[string]string{
		"":                                                          "1: the file is empty",
		"# nothing\n":                                               "1: the file is empty",
		"- a":                                                       "1: the file must be a mapping",
		"policy:\n\ttimeout: 1s":                                    "2: not valid YAML: the line is indented with a tab",
		"policy: {}\n---\nexpect: {}":                               "2: a second document",
		"policy:\n  timeuot: 1s":                                    `2: policy has the unknown key "timeuot"; the valid keys are schedule, timeout`,
		"policy: {}\npolicy: {}":                                    `2: the file has "policy" twice`,
		"policy:\n  timeout: 60":                                    `2: timeout is invalid: "60" has no unit; write 60s`,
		"policy:\n  timeout: 0s":                                    "2: timeout must be longer than zero",
		"policy:\n  timeout: 2h":                                    "2: timeout is 2h0m0s, and must be from 1ms to 1h",
		"policy:\n  timeout:":                                       "2: timeout has no value",
		"policy:\n  timeout: 1 0s":                                  "2: timeout is invalid",
		"policy:\n  schedule: [0s 1m 5m]":                           "2: item 1 of schedule is invalid: \"0s 1m 5m\" is several durations",
		"policy:\n  timeout:\u00a05s\n  jitter: 0":                  "2: not valid YAML: the line has a no-break space",
		"policy:\n  schedule: []":                                   "2: schedule is empty",
		"policy:\n  schedule: 0s, 1m":                               "2: schedule must be a list",
		"policy:\n  schedule:\n  - 0\n  - -1m":                      `4: item 2 of schedule is invalid: "-1m" is negative`,
		"policy:\n  schedule:\n  - 0\n  - 31d":                      "4: the wait before attempt 2 is 744h0m0s",
		"policy:\n  schedule: {attempts: 3}":                        "2: schedule needs attempts and initial",
		"policy:\n  disable_after: 0":                               `2: disable_after is "0", and must be a positive integer, or never`,
		"policy:\n  jitter: .nan":                                   "2: jitter is",
		"policy:\n  disable_on_gone: perhaps":                       "2: disable_on_gone is",
		"expect:\n  window: {min: 2h, max: 1h}":                     "2: window has a min above its max",
		"expect:\n  window: {}":                                     "2: window needs a min",
		"expect:\n  attempts: 6.5":                                  "2: attempts is",
		scenario + "receiver: asleep":                               "3: receiver is",
		scenario + "traffic: {per_hour: 5}":                         "2: item 1 of scenarios needs both a duration",
		scenario + "policy: b\n  traffic: {burst: 1}":               `2: the scenario "a" has the policy "b"`,
		"policy:\n  schedule: {attempts: 100, initial: 1s}":         "2: the wait before attempt 24",
		"policy:\n  schedule: [" + strings.Repeat("1s,", 101) + "]": "2: schedule has 101 items",
		"# " + strings.Repeat("x", 256<<10):                         "1: the file is larger than the limit",
	} {
		_, err := policyfile.Parse("p.yaml", []byte(text))
		RequireErrorContains(t, err, "p.yaml:"+expected)
	}
}

// FuzzParse checks that a generated valid file is accepted with its values, and that arbitrary data
// gives either valid policies or an error with a line number.
func FuzzParse(f *testing.F) {
	f.Add([]byte(fullFile), uint16(60), uint16(49))
	f.Add([]byte("policy: &a {schedule: *a}"), uint16(0), uint16(0))
	f.Fuzz(func(t *testing.T, data []byte, waitSeconds, streak uint16) {
		waitSeconds = max(waitSeconds, 1)
		expected := hookretry.Policy{Schedule: hookretry.Schedule{0, time.Duration(waitSeconds) * time.Second}, DisableAfter: int(streak) + 1}
		file, err := policyfile.Parse("p", fmt.Appendf(nil, "policy: {schedule: [0, %ds], disable_after: %d}", waitSeconds, expected.DisableAfter))
		RequireNoError(t, err)
		RequireEqual(t, "the generated policy", file.Policy, expected.WithDefaults())

		file, err = policyfile.Parse("p", data)
		if err != nil {
			e, ok := errors.AsType[*policyfile.Error](err)
			RequireEqual(t, "the error has a line: "+err.Error(), ok && e.Line > 0, true)
			return
		}
		RequireNoError(t, file.Policy.Validate())
		for _, p := range file.Policies {
			RequireNoError(t, p.Validate())
		}
	})
}

func ExampleParse() {
	file, err := policyfile.Parse("webhooks.yaml", []byte("policy:\n  schedule: [0, 5m, 1d]\n"))
	if err == nil {
		fmt.Println(file.Policy.Schedule, file.Policy.DisableAfter)
	}
	_, err = policyfile.Parse("webhooks.yaml", []byte("policy:\n  timeout: 60\n"))
	fmt.Println(err)
	// Output:
	// [0s 5m0s 24h0m0s] 50
	// webhooks.yaml:2: timeout is invalid: "60" has no unit; write 60s for seconds or 60m for minutes
}
