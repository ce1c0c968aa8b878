package policycheck

import (
	"testing"
	"time"

	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/policyfile"
	"github.com/hookretry/hookretry/sim"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/memory"
)

func TestRunScenarioPrunesWithoutChangingTheSummary(t *testing.T) {
	for name, receiver := range map[string]policyfile.Receiver{
		"flaky":                            {FailureRate: 0.2},
		"disabled with attempts in flight": {Latency: time.Minute},
		"down and then up":                 {DownFrom: time.Hour, DownUntil: 4 * time.Hour, Latency: 5 * time.Second},
	} {
		scenario := policyfile.Scenario{
			Duration: 24 * time.Hour, Endpoints: 2, Seeds: 1, Traffic: policyfile.Traffic{PerHour: 100, Random: true}, Receiver: receiver,
		}
		unpruned := Must(NewWorld(sim.Config{}, scenario))
		RequireNoError(t, unpruned.RunUntilIdle(t.Context()))

		prunedStore := memory.New()
		summary := Must(runScenario(t.Context(), sim.Config{Store: prunedStore}, scenario, nil))
		RequireEqual(t, name+": the summary", summary, unpruned.Summary())
		eventCount := Must(prunedStore.CountRows(t.Context(), store.EventQuery{KeyRange: store.KeyRange{To: store.MaxKey()}}))
		if eventCount > summary.Events/10 {
			t.Errorf("%s: the store has %d of %d events, expected at most a tenth", name, eventCount, summary.Events)
		}
	}
}
