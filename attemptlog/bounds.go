package attemptlog

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hookretry/hookretry"
)

// policyBounds is a policy as two policies without jitter, whose waits are the two ends of its
// WaitRange. Another sender draws its own jitter, so the replay runs both and accepts any time between.
type policyBounds struct {
	shortest, longest hookretry.Policy
}

// buildPolicyBounds returns the bounds of each policy by name. defaultPolicy has the empty name.
func buildPolicyBounds(defaultPolicy hookretry.Policy, namedPolicies map[string]hookretry.Policy) (map[string]*policyBounds, error) {
	if err := defaultPolicy.Validate(); err != nil {
		return nil, err
	}
	bounds := map[string]*policyBounds{"": newPolicyBounds(defaultPolicy)}
	for _, name := range slices.Sorted(maps.Keys(namedPolicies)) {
		if err := namedPolicies[name].Validate(); err != nil {
			return nil, fmt.Errorf("policy %q: %w", name, err)
		}
		bounds[name] = newPolicyBounds(namedPolicies[name])
	}
	return bounds, nil
}

func newPolicyBounds(policy hookretry.Policy) *policyBounds {
	policy = policy.WithDefaults()
	base := policy
	base.Schedule, base.Jitter, base.FullJitter = nil, 0, false
	bounds := &policyBounds{base, base}
	for i := range policy.Schedule {
		shortest, longest := policy.WaitRange(i + 1)
		bounds.shortest.Schedule = append(bounds.shortest.Schedule, shortest)
		bounds.longest.Schedule = append(bounds.longest.Schedule, longest)
	}
	return bounds
}

// getLatestEnd returns finished_at, or else the end of the timeout.
func (b *policyBounds) getLatestEnd(r *row) time.Time {
	switch {
	case r.finishedAt != 0:
		return time.UnixMicro(r.finishedAt).UTC()
	case r.rowType == rowAttempt:
		return r.getStart().Add(b.longest.Timeout)
	}
	return r.getStart()
}

// buildResults returns the two results consistent with an attempt's row that make its retry due
// earliest and latest.
func (b *policyBounds) buildResults(attempt *row) (earliest, latest hookretry.Result) {
	earliest = hookretry.Result{
		Start: attempt.getStart(), End: time.UnixMicro(max(attempt.startedAt, attempt.finishedAt)).UTC(),
		Response: hookretry.Response{StatusCode: int(attempt.statusCode), RetryAfter: time.Duration(max(attempt.retryAfterSeconds, 0)) * time.Second},
	}
	if attempt.statusCode == 0 {
		earliest.Err = hookretry.ErrTimeout
	}
	latest = earliest
	latest.End = b.getLatestEnd(attempt)
	if attempt.retryAfterSeconds < 0 && attempt.statusCode != 0 {
		latest.Response.RetryAfter = b.longest.MaxRetryAfter
	}
	return earliest, latest
}

// applyResult runs one attempt through Start and Finish, even if it is not due. It does nothing to
// a delivery that Start refuses for another reason.
func applyResult(policy *hookretry.Policy, endpoint *hookretry.EndpointState, delivery *hookretry.DeliveryState, result hookretry.Result) {
	if delivery.Due.After(result.Start) {
		delivery.Due = result.Start
	}
	if stake, ok := policy.Start(endpoint, *delivery, result.Start); ok {
		policy.Finish(endpoint, delivery, stake, result)
	}
}
