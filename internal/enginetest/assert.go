package enginetest

import (
	"errors"
	"iter"
	"slices"
	"testing"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

// Short names for the statuses and reasons in an ExpectedDelivery.
const (
	Pending   = hookretry.StatusPending
	Succeeded = hookretry.StatusSucceeded
	Failed    = hookretry.StatusFailed
	Exhausted = hookretry.ReasonExhausted
	Disabled  = hookretry.ReasonDisabled
)

// ExpectedDelivery holds the fields that AssertDelivery compares. An omitted field must be zero.
type ExpectedDelivery struct {
	Status   hookretry.Status
	Reason   hookretry.Reason
	Attempts int
}

// AssertDelivery ends the test unless the delivery matches expected, and returns the delivery.
func (f *Fixture) AssertDelivery(id string, expected ExpectedDelivery) hookretry.Delivery {
	f.Helper()
	d := Must(f.Delivery(f.Context(), id))
	RequireEqual(f, "delivery "+id, ExpectedDelivery{Status: d.Status, Reason: d.Reason, Attempts: d.Attempts}, expected)
	return d
}

// ExpectedEndpoint holds the fields that AssertEndpoint compares.
type ExpectedEndpoint struct {
	Enabled bool
	Streak  int
}

// AssertEndpoint ends the test unless the endpoint matches expected.
func (f *Fixture) AssertEndpoint(id string, expected ExpectedEndpoint) {
	f.Helper()
	ep := Must(f.Endpoint(f.Context(), id))
	RequireEqual(f, "endpoint "+id, ExpectedEndpoint{Enabled: ep.Enabled, Streak: ep.Streak}, expected)
}

// GetAuditLog returns "action cause" for each audit entry, oldest first.
func (f *Fixture) GetAuditLog() []string {
	entries := CollectItems(f.Audit(f.Context(), hookretry.AuditFilter{}))
	slices.Reverse(entries)
	return MapSlice(entries, func(a hookretry.AuditEntry) string { return string(a.Action) + " " + string(a.Cause) })
}

// GetErrorKinds returns the Kind of each entry in a delivery's attempt log.
func (f *Fixture) GetErrorKinds(deliveryID string) []hookretry.ErrorKind {
	return MapSlice(Must(f.Attempts(f.Context(), deliveryID)), func(a hookretry.Attempt) hookretry.ErrorKind { return a.Kind })
}

// GetDeliveryIDs returns the DeliveryID of each request.
func GetDeliveryIDs(requests []hookretry.Request) []string {
	return MapSlice(requests, func(req hookretry.Request) string { return req.DeliveryID })
}

// AssertErrorIs ends the test unless errors.Is(err, expected).
func AssertErrorIs(t T, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("got the error %v, expected %v", err, expected)
	}
}

// GetError returns the error of a call that also returns a value.
func GetError[V any](_ V, err error) error { return err }

// MapSlice returns convert(item) for each item.
func MapSlice[In, Out any](items []In, convert func(In) Out) []Out {
	converted := make([]Out, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// CollectItems returns the items of a listing, and panics on an error.
func CollectItems[Item any](listing iter.Seq2[Item, error]) (items []Item) {
	for item, err := range listing {
		items = append(items, Must(item, err))
	}
	return items
}

// BranchCounts counts how often random histories took each rare branch.
type BranchCounts map[string]int

// AssertCovered fails the test if the count of any of branches is zero.
func (b BranchCounts) AssertCovered(t *testing.T, branches ...string) {
	t.Helper()
	t.Log(b)
	for _, branch := range branches {
		if b[branch] == 0 && !t.Failed() {
			t.Errorf("no history took the branch %q", branch)
		}
	}
}
