package codec

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hookretry/hookretry/store"
)

func drawInteger(random *rand.Rand) int64 {
	return []int64{0, 1, -1, math.MaxInt32, math.MinInt32, random.Int64N(1 << 20)}[random.IntN(6)]
}

func drawTime(random *rand.Rand) time.Time {
	return DecodeTime([]int64{ZeroTimeMicros, 0, -1, random.Int64N(1 << 57)}[random.IntN(4)])
}

func drawDelivery(random *rand.Rand) store.Delivery {
	return store.Delivery{State: store.DeliveryState{
		Step: int(drawInteger(random)), Resume: drawTime(random), Interruptions: int(drawInteger(random)), Crashes: int(drawInteger(random)),
		Once: random.IntN(2) == 0, ScheduleStart: drawTime(random),
	}}
}

func drawEndpoint(random *rand.Rand) store.Endpoint {
	drawPosition := func() store.QueuePosition { return store.QueuePosition{Due: drawTime(random), Seq: random.Int64()} }
	dispatch := store.DispatchState{
		LastClaim: random.Int64(), LastAudit: drawInteger(random), RateLimitTime: drawTime(random), Responsive: random.IntN(2) == 0,
		QueueCursor: drawPosition(), Activity: store.Activity{LastSuccessAt: drawTime(random), LastFailureAt: drawTime(random)},
	}
	dispatch.LastJournal, dispatch.LastDisableEpoch = random.Int64(), drawInteger(random)
	for _, transition := range []*store.Transition{&dispatch.LastDisable, &dispatch.LastPause, &dispatch.LastResume} {
		*transition = store.Transition{At: drawTime(random), Cause: strings.Repeat("é", random.IntN(100))}
	}
	for range random.IntN(4) {
		dispatch.Claims = append(dispatch.Claims, store.Claim{
			Number: random.Int64(), Event: store.NewKey(drawTime(random), random.Uint64()), Position: drawPosition(), Token: random.Uint64(),
			Stake: store.Stake{Epoch: drawInteger(random), Last: random.IntN(2) == 0, AtRisk: random.IntN(2) == 0},
			Start: drawTime(random), Expires: drawTime(random), Resume: drawTime(random),
		})
	}
	for range random.IntN(3) {
		dispatch.Activity.Succeeded[random.IntN(store.ActivityHours)] = random.Uint32()
		dispatch.Activity.Failed[random.IntN(store.ActivityHours)] = random.Uint32()
	}
	state := store.EndpointState{AtStake: int(drawInteger(random)), FailingSince: drawTime(random), Warned: random.IntN(2) == 0}
	return store.Endpoint{State: state, Dispatch: dispatch}
}

func requireDecoded[T any](t *testing.T, decode func(*T, []byte) error, packed []byte, expected T) {
	t.Helper()
	var decoded T
	if err := decode(&decoded, packed); err != nil || !reflect.DeepEqual(decoded, expected) {
		t.Fatalf("%x decoded to %+v, %v; expected %+v", packed, decoded, err, expected)
	}
}

func TestPackedValuesRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 1000 {
		delivery, endpoint := drawDelivery(random), drawEndpoint(random)
		requireDecoded(t, DecodeRetryState, AppendRetryState(nil, &delivery), delivery)
		requireDecoded(t, DecodeDispatchState, AppendDispatchState(nil, &endpoint), endpoint)
	}
	for _, keys := range [][]store.EndpointKey{nil, {1}, {math.MaxInt64, 64, 2}} {
		packed := EncodeKeys(keys)
		if decoded, err := DecodeKeys(packed); err != nil || packed == nil || !slices.Equal(decoded, keys) {
			t.Errorf("keys %v were packed as %#v and decoded to %v, %v", keys, packed, decoded, err)
		}
	}
}

func TestZeroRetryStateIsEmpty(t *testing.T) {
	if packed := AppendRetryState(nil, &store.Delivery{}); len(packed) != 0 {
		t.Errorf("packed as %x, expected no bytes", packed)
	}
	delivery := drawDelivery(rand.New(rand.NewPCG(1, 1)))
	if err := DecodeRetryState(&delivery, nil); err != nil || delivery != (store.Delivery{}) {
		t.Errorf("an empty value decoded to %+v, %v; expected every field to be overwritten with zero", delivery, err)
	}
}

// The migration puts a version byte before the fields of schema version 1, which are listed here in their order.
func TestSchemaVersion1ValuesArePrefixesOfTheLayouts(t *testing.T) {
	at := func(micros int64) time.Time { return DecodeTime(ZeroTimeMicros + micros) }
	retryState := appendVarints([]byte{1}, 3, 1000, 4, 5, 1)
	delivery := store.Delivery{State: store.DeliveryState{Step: 3, Resume: at(1000), Interruptions: 4, Crashes: 5, Once: true}}
	requireDecoded(t, DecodeRetryState, retryState, delivery)

	first, second := store.NewKey(at(1), 2), store.NewKey(at(3), 4)
	dispatchState := slices.Concat(appendVarints([]byte{1}, 2, 100, 1, 8, 9, 200, 1, 2),
		appendVarints(first[:], 7, 55, 6, 1, 300, 400, 500), appendVarints(second[:], 1, 0, 6, 0, 0, 10, 0))
	endpoint := store.Endpoint{
		State: store.EndpointState{AtStake: 2, FailingSince: at(100), Warned: true},
		Dispatch: store.DispatchState{LastClaim: 8, LastAudit: 9, RateLimitTime: at(200), Responsive: true, Claims: []store.Claim{
			{Event: first, Number: 7, Token: 55, Stake: store.Stake{Epoch: 6, Last: true}, Start: at(300), Expires: at(400), Resume: at(500)},
			{Event: second, Number: 8, Token: 55, Stake: store.Stake{Epoch: 6}, Start: at(300), Expires: at(410)},
		}},
	}
	requireDecoded(t, DecodeDispatchState, dispatchState, endpoint)

	if !bytes.HasPrefix(AppendRetryState(nil, &delivery), retryState) || !bytes.HasPrefix(AppendDispatchState(nil, &endpoint), dispatchState) {
		t.Error("a packed value does not start with the fields of schema version 1")
	}
}

func TestUnknownTrailingFieldsSurviveARewrite(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	unknown := binary.AppendVarint([]byte{0}, 1<<40)
	for range 100 {
		delivery, endpoint := drawDelivery(random), drawEndpoint(random)
		delivery.State.Once = true
		var decodedDelivery store.Delivery
		var decodedEndpoint store.Endpoint
		if err := DecodeRetryState(&decodedDelivery, append(AppendRetryState(nil, &delivery), unknown...)); err != nil {
			t.Fatal(err)
		}
		if err := DecodeDispatchState(&decodedEndpoint, append(AppendDispatchState(nil, &endpoint), unknown...)); err != nil {
			t.Fatal(err)
		}
		decodedDelivery.State, decodedEndpoint.Dispatch.Claims = store.DeliveryState{}, nil
		endpoint.Dispatch.Claims, endpoint.Dispatch.UnknownFields = nil, string(unknown)
		requireDecoded(t, DecodeRetryState, AppendRetryState(nil, &decodedDelivery), store.Delivery{UnknownFields: string(unknown)})
		requireDecoded(t, DecodeDispatchState, AppendDispatchState(nil, &decodedEndpoint), endpoint)
	}
}

func TestUnknownLayoutVersionIsRefused(t *testing.T) {
	for _, version := range []byte{0, 2, 255} {
		packed := []byte{version, 2, 0, 0}
		for _, err := range []error{DecodeRetryState(&store.Delivery{}, packed), DecodeDispatchState(&store.Endpoint{}, packed)} {
			if err == nil || !strings.Contains(err.Error(), "layout version") {
				t.Errorf("version %d: the error is %v, expected one that names the layout version", version, err)
			}
		}
	}
}

func TestCorruptValuesAreRefused(t *testing.T) {
	header := []byte{layoutVersion, 0, 0, 0, 0, 0, 0, 0}
	for name, packed := range map[string][]byte{
		"truncated varint":     {layoutVersion, 0x80},
		"negative claim count": binary.AppendVarint(slices.Clone(header), -1),
		"huge claim count":     binary.AppendVarint(slices.Clone(header), 1<<40),
		"truncated claim":      slices.Concat(header, []byte{2}, make([]byte, 18)),
		"too many hours":       binary.AppendVarint(slices.Concat(header, make([]byte, 5)), store.ActivityHours+1),
	} {
		if DecodeDispatchState(&store.Endpoint{}, packed) == nil {
			t.Errorf("DecodeDispatchState accepted a value with: %s", name)
		}
	}
	if _, err := DecodeKeys([]byte{2, 0x80}); err == nil || DecodeRetryState(&store.Delivery{}, []byte{layoutVersion, 0x80}) == nil {
		t.Error("a truncated varint was accepted")
	}
}

// fuzzDecoder requires that each seed is accepted, and that whatever is accepted round-trips.
func fuzzDecoder[T any](f *testing.F, draw func(*rand.Rand) T, encode func([]byte, *T) []byte, decode func(*T, []byte) error) {
	random, seeds := rand.New(rand.NewPCG(3, 3)), map[string]bool{}
	for range 20 {
		packed := encode(nil, new(draw(random)))
		seeds[string(packed)] = true
		f.Add(packed)
		f.Add(packed[:len(packed)/2])
	}
	f.Fuzz(func(t *testing.T, packed []byte) {
		var decoded T
		if err := decode(&decoded, packed); err == nil {
			requireDecoded(t, decode, encode(nil, &decoded), decoded)
		} else if seeds[string(packed)] {
			t.Fatalf("the valid value %x was refused: %v", packed, err)
		}
	})
}

func FuzzDecodeRetryState(f *testing.F) {
	fuzzDecoder(f, drawDelivery, AppendRetryState, DecodeRetryState)
}

func FuzzDecodeDispatchState(f *testing.F) {
	fuzzDecoder(f, drawEndpoint, AppendDispatchState, DecodeDispatchState)
}
