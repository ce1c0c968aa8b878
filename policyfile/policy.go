package policyfile

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/cenkalti/backoff/v4"

	"github.com/hookretry/hookretry"
)

func (p *parser) parsePolicy(v value, extraFields ...field) (policy hookretry.Policy) {
	// values has the value of each Policy field that is set, for the line number of a validation error.
	values := map[string]value{}
	track := func(fieldName string, f field) field {
		return field{f.key, func(v value) { values["Policy."+fieldName] = v; f.parse(v) }}
	}
	p.parseFields(v, append([]field{
		track("Schedule", bindField("schedule", &policy.Schedule, p.parseSchedule)),
		track("Timeout", bindField("timeout", &policy.Timeout, p.parsePositiveDuration)),
		track("DisableAfter", bindField("disable_after", &policy.DisableAfter, p.parseDisableAfter)),
		track("Jitter", field{"jitter", func(v value) { policy.Jitter, policy.FullJitter = p.parseJitter(v) }}),
		track("MaxAge", bindField("max_age", &policy.MaxAge, p.parsePositiveDuration)),
		track("NoRetryOn", bindField("no_retry_on", &policy.NoRetryOn, p.parseStatusRanges)),
		track("RetryOn", bindField("retry_on", &policy.RetryOn, p.parseStatusRanges)),
		track("MaxRetryAfter", bindField("max_retry_after", &policy.MaxRetryAfter, p.parseDuration)),
		track("DisableOnGone", bindField("disable_on_gone", &policy.DisableOnGone, p.parseBool)),
		track("DisableAfterFailing", bindField("disable_after_failing", &policy.DisableAfterFailing, p.parsePositiveDuration)),
		track("StreakCountsAttempts", bindField("streak_counts", &policy.StreakCountsAttempts, p.parseStreakCounts)),
		track("MinFailingTime", bindField("min_failing_time", &policy.MinFailingTime, p.parseDuration)),
		track("WarnAfter", bindField("warn_after", &policy.WarnAfter, p.parsePositiveInteger)),
	}, extraFields...)...)
	if invalid, ok := errors.AsType[*hookretry.InvalidError](policy.Validate()); ok && p.err == nil {
		fieldName, _, _ := strings.Cut(invalid.Field, "[")
		p.recordValidationError(values[fieldName], invalid)
	}
	return policy.WithDefaults()
}

func (p *parser) parseJitter(v value) (fraction float64, full bool) {
	if strings.EqualFold(v.Value, "full") {
		return 0, true
	}
	if strings.ContainsFunc(v.Value, unicode.IsLetter) && v.ShortTag() == "!!str" {
		p.recordError(v, "is %.40q, and must be from 0 to 1, from 0%% to 100%%, or full", v.Value)
	}
	return p.parseFraction(v), false
}

func (p *parser) parseStreakCounts(v value) (countsAttempts bool) {
	unit := strings.ToLower(p.parseString(v))
	if unit != "attempts" && unit != "deliveries" {
		p.recordError(v, "is %.40q, and must be deliveries or attempts", v.Value)
	}
	return unit == "attempts"
}

// statusRangePattern matches 429, 400-499 and 4xx.
var statusRangePattern = regexp.MustCompile(`^(?:(\d{3})(?: *[-–] *(\d{3}))?|(\d)[xX]{2})$`)

func (p *parser) parseStatusRanges(v value) []hookretry.StatusRange {
	return parseList(p, v, "[404, 500-599]", func(v value) hookretry.StatusRange {
		match := statusRangePattern.FindStringSubmatch(p.parseString(v))
		if match == nil {
			p.recordError(v, "is %.40q, and must be a status or a range, such as 404, 400-499 or 4xx", v.Value)
			return hookretry.StatusRange{}
		}
		minStatus, _ := strconv.Atoi(cmp.Or(match[1], match[3]+"00"))
		maxStatus, _ := strconv.Atoi(cmp.Or(match[2], match[1], match[3]+"99"))
		return hookretry.StatusRange{Min: minStatus, Max: maxStatus}
	})
}

func (p *parser) recordValidationError(v value, err error) {
	invalid, ok := errors.AsType[*hookretry.InvalidError](err)
	if !ok {
		return
	}
	var waitIndex int
	if _, err := fmt.Sscanf(invalid.Field, "Policy.Schedule[%d]", &waitIndex); err == nil {
		if !v.isMapping() && waitIndex < len(v.Content) {
			v.line = v.Content[waitIndex].Line
		}
		v.key = fmt.Sprintf("the wait before attempt %d", waitIndex+1)
	}
	p.recordError(v, "%s", invalid.Problem)
}

func (p *parser) parseSchedule(v value) hookretry.Schedule {
	if !v.isMapping() {
		return parseList(p, v, "[0s, 1m, 5m]", p.parseDuration)
	}
	b := backoff.NewExponentialBackOff(backoff.WithInitialInterval(0), backoff.WithMultiplier(2),
		backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0), backoff.WithMaxInterval(math.MaxInt64/4))
	attempts := 0
	p.parseFields(v, bindField("attempts", &attempts, p.parsePositiveInteger), bindField("initial", &b.InitialInterval, p.parsePositiveDuration),
		bindField("factor", &b.Multiplier, p.parseNumber), bindField("max", &b.MaxInterval, p.parsePositiveDuration))
	switch {
	case attempts == 0 || b.InitialInterval == 0:
		p.recordError(v, "needs attempts and initial, as in {attempts: 8, initial: 30s, factor: 2, max: 6h}")
	case b.Multiplier < 1:
		p.recordError(v, "has a factor below 1")
	case b.InitialInterval > b.MaxInterval:
		p.recordError(v, "has an initial wait above its max")
	}
	s, err := hookretry.ScheduleFromBackOff(b, attempts)
	p.recordValidationError(v, err)
	return s
}
