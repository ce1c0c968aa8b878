package hookretry

import (
	"fmt"
	"slices"
	"time"
)

// Validate returns an [*InvalidError] for the first field that is out of bounds. The other methods
// of Policy expect one that passes.
func (p Policy) Validate() error {
	p = p.WithDefaults()
	if err := p.Schedule.validate(); err != nil {
		return err
	}
	_, longestFirstWait := p.WaitRange(1)
	switch {
	case p.Timeout < minWait || p.Timeout > maxTimeout:
		return newInvalidError("Policy.Timeout", "is %v, and must be from 1ms to 1h", p.Timeout)
	case p.DisableAfter < NeverDisable:
		return newInvalidError("Policy.DisableAfter", "is %d, and must be at least 1, or NeverDisable", p.DisableAfter)
	case !(p.Jitter >= 0 && p.Jitter <= 1): // NaN fails both
		return newInvalidError("Policy.Jitter", "is %v, and must be from 0 to 1", p.Jitter)
	case p.FullJitter && p.Jitter != 0:
		return newInvalidError("Policy.Jitter", "is %v, and must be 0 with FullJitter", p.Jitter)
	case p.MaxAge < 0:
		return newInvalidError("Policy.MaxAge", "is %v, and must not be negative", p.MaxAge)
	case p.exceedsMaxAge(longestFirstWait):
		return newInvalidError("Policy.MaxAge", "is %v, and must be at least the wait before attempt 1, %v", p.MaxAge, longestFirstWait)
	case p.DisableAfterFailing != 0 && p.DisableAfterFailing < time.Minute:
		return newInvalidError("Policy.DisableAfterFailing", "is %v, and must be at least 1m", p.DisableAfterFailing)
	case p.MaxRetryAfter < 0 || p.MaxRetryAfter > maxWait:
		return newInvalidError("Policy.MaxRetryAfter", "is %v, and must be from 0 to 30 days", p.MaxRetryAfter)
	case p.MinFailingTime < 0:
		return newInvalidError("Policy.MinFailingTime", "is %v, and must not be negative", p.MinFailingTime)
	case p.WarnAfter < 0:
		return newInvalidError("Policy.WarnAfter", "is %d, and must not be negative", p.WarnAfter)
	}
	return p.validateStatusRanges()
}

func (p Policy) validateStatusRanges() error {
	const minStatus, maxStatus = 300, 999
	for i, ranges := range [][]StatusRange{p.NoRetryOn, p.RetryOn} {
		for _, r := range ranges {
			if r.Min < minStatus || r.Min > r.Max || r.Max > maxStatus {
				return newInvalidError([]string{"Policy.NoRetryOn", "Policy.RetryOn"}[i],
					"has %v, and needs statuses from %d to %d, with the lower bound of a range first", r, minStatus, maxStatus)
			}
		}
	}
	for _, r := range p.RetryOn {
		if !slices.ContainsFunc(p.NoRetryOn, func(other StatusRange) bool { return other.Min <= r.Max && r.Min <= other.Max }) {
			return newInvalidError("Policy.RetryOn", "has %v, which is retried anyway; list only exceptions to the statuses that are not retried", r)
		}
	}
	return nil
}

func (s Schedule) validate() error {
	if err := validateStepCount("Policy.Schedule", len(s)); err != nil {
		return err
	}
	for i, wait := range s {
		if wait < getMinWait(i) || wait > maxWait {
			return newInvalidError(fmt.Sprintf("Policy.Schedule[%d]", i), "is %v, and must be from %v to 30 days", wait, getMinWait(i))
		}
	}
	return nil
}

func validateStepCount(field string, n int) error {
	if n < 1 || n > maxSteps {
		return newInvalidError(field, "has %d steps, and must have from 1 to %d", n, maxSteps)
	}
	return nil
}
