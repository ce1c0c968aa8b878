package hookretry

import (
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// ScheduleFromBackOff tabulates b: no wait before the first attempt, then attempts-1 draws. It
// refuses a b that stops early, or that returns different waits the second time, since every replica
// must run the same schedule.
func ScheduleFromBackOff(b backoff.BackOff, attempts int) (Schedule, error) {
	if b == nil {
		return nil, newInvalidError("BackOff", "is nil")
	}
	if err := validateStepCount("attempts", attempts); err != nil {
		return nil, err
	}
	defer b.Reset()
	first, second := tabulateWaits(b, attempts), tabulateWaits(b, attempts)
	if i := slices.Index(first, backoff.Stop); i >= 0 {
		return nil, newInvalidError("BackOff", "stops after %d of %d attempts; set MaxElapsedTime to 0, or allow more retries", i, attempts)
	}
	if !slices.Equal(first, second) {
		return nil, newInvalidError("BackOff", "returns different waits after each Reset; set RandomizationFactor to 0, and use Policy.Jitter")
	}
	if exp, ok := b.(*backoff.ExponentialBackOff); ok && exp.InitialInterval > exp.MaxInterval {
		return nil, newInvalidError("BackOff", "starts at %v, above its MaxInterval of %v, so its waits would shrink; raise MaxInterval",
			exp.InitialInterval, exp.MaxInterval)
	}
	if err := first.validate(); err != nil {
		return nil, err
	}
	return first, nil
}

func tabulateWaits(b backoff.BackOff, attempts int) Schedule {
	b.Reset()
	s := make(Schedule, attempts)
	for i := 1; i < attempts; i++ {
		s[i] = b.NextBackOff()
	}
	return s
}

// BackOff returns a backoff.BackOff that gives every wait but the first, and then stops.
func (s Schedule) BackOff() backoff.BackOff { return &scheduleBackOff{waits: slices.Clone(s)} }

type scheduleBackOff struct {
	waits Schedule
	index int
}

func (b *scheduleBackOff) Reset() { b.index = 0 }

func (b *scheduleBackOff) NextBackOff() time.Duration {
	if b.index+1 >= len(b.waits) {
		return backoff.Stop
	}
	b.index++
	return b.waits[b.index]
}
