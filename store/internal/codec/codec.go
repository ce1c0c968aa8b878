// Package codec packs the fields that no query reads into one column of the SQL stores.
//
// A packed value is a version byte and then varints. A release may append fields without changing
// the version: a reader takes a missing field as zero, and keeps the bytes after the fields that it
// knows. Any other change needs a new version, which earlier readers refuse.
package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/hookretry/hookretry/store"
)

const layoutVersion = 1

// ZeroTimeMicros is the zero time in microseconds since 1970.
const ZeroTimeMicros = -62135596800_000_000

// DecodeTime undoes time.Time.UnixMicro, for the zero time too.
func DecodeTime(micros int64) time.Time { return time.UnixMicro(micros).UTC() }

// AppendRetryState appends the packed Step, Resume, Interruptions, Crashes, Once and ScheduleStart of
// delivery.State, and delivery.UnknownFields. It appends nothing if all of them are zero.
func AppendRetryState(packed []byte, delivery *store.Delivery) []byte {
	s := &delivery.State
	fields := [...]int64{int64(s.Step), encodeTime(s.Resume), int64(s.Interruptions), int64(s.Crashes), encodeBool(s.Once), encodeTime(s.ScheduleStart)}
	if fields == [len(fields)]int64{} && delivery.UnknownFields == "" {
		return packed
	}
	return append(appendVarints(append(packed, layoutVersion), fields[:]...), delivery.UnknownFields...)
}

// DecodeRetryState undoes AppendRetryState.
func DecodeRetryState(delivery *store.Delivery, packed []byte) error {
	r, s := newReader(packed), &delivery.State
	s.Step, s.Resume, s.Interruptions, s.Crashes = int(r.readVarint()), r.readTime(time.Time{}), int(r.readVarint()), int(r.readVarint())
	s.Once, s.ScheduleStart = r.readVarint() != 0, r.readTime(time.Time{})
	delivery.UnknownFields = string(r.rest)
	return r.err
}

// AppendDispatchState appends the packed AtStake, FailingSince and Warned of endpoint.State, and
// endpoint.Dispatch. The fields up to the first list of claims are the layout of schema version 1.
func AppendDispatchState(packed []byte, endpoint *store.Endpoint) []byte {
	s, d := &endpoint.State, &endpoint.Dispatch
	packed = appendVarints(append(packed, layoutVersion), int64(s.AtStake), encodeTime(s.FailingSince), encodeBool(s.Warned),
		d.LastClaim, d.LastAudit, encodeTime(d.RateLimitTime), encodeBool(d.Responsive), int64(len(d.Claims)))
	// Adjacent claims mostly share a commit, so each difference takes one byte.
	previous := &store.Claim{}
	for i := range d.Claims {
		c := &d.Claims[i]
		packed = appendVarints(append(packed, c.Event[:]...), c.Number-previous.Number, int64(c.Token-previous.Token), c.Stake.Epoch,
			encodeBool(c.Stake.Last), subtractTimes(c.Start, previous.Start), subtractTimes(c.Expires, previous.Expires), encodeTime(c.Resume))
		previous = c
	}
	position := d.QueueCursor
	packed = appendVarints(packed, encodeTime(position.Due), position.Seq)
	for i := range d.Claims {
		c := &d.Claims[i]
		packed = appendVarints(packed, subtractTimes(c.Position.Due, position.Due), c.Position.Seq-position.Seq, encodeBool(c.Stake.AtRisk))
		position = c.Position
	}
	activity, hourCount := &d.Activity, store.ActivityHours
	for hourCount > 0 && activity.Succeeded[hourCount-1]|activity.Failed[hourCount-1] == 0 {
		hourCount--
	}
	packed = appendVarints(packed, encodeTime(activity.LastSuccessAt), encodeTime(activity.LastFailureAt), int64(hourCount))
	for hour := range hourCount {
		packed = appendVarints(packed, int64(activity.Succeeded[hour]), int64(activity.Failed[hour]))
	}
	packed = appendVarints(packed, d.LastJournal, d.LastDisableEpoch)
	for _, transition := range [...]*store.Transition{&d.LastDisable, &d.LastPause, &d.LastResume} {
		packed = appendVarints(packed, encodeTime(transition.At), int64(len(transition.Cause)))
		packed = append(packed, transition.Cause...)
	}
	return append(packed, d.UnknownFields...)
}

// DecodeDispatchState undoes AppendDispatchState.
func DecodeDispatchState(endpoint *store.Endpoint, packed []byte) error {
	s, d, r := &endpoint.State, &endpoint.Dispatch, newReader(packed)
	*d = store.DispatchState{}
	s.AtStake, s.FailingSince, s.Warned = int(r.readVarint()), r.readTime(time.Time{}), r.readVarint() != 0
	d.LastClaim, d.LastAudit, d.RateLimitTime, d.Responsive = r.readVarint(), r.readVarint(), r.readTime(time.Time{}), r.readVarint() != 0
	if claimCount := r.readCount(len(packed) / len(store.Key{})); claimCount > 0 {
		d.Claims = make([]store.Claim, claimCount)
	}
	previous := &store.Claim{}
	for i := range d.Claims {
		c := &d.Claims[i]
		c.Event, c.Number, c.Token = r.readKey(), previous.Number+r.readVarint(), previous.Token+uint64(r.readVarint())
		c.Stake = store.Stake{Epoch: r.readVarint(), Last: r.readVarint() != 0}
		c.Start, c.Expires = r.readTime(previous.Start), r.readTime(previous.Expires)
		r.requireMore()
		c.Resume, previous = r.readTime(time.Time{}), c
	}
	d.QueueCursor = store.QueuePosition{Due: r.readTime(time.Time{}), Seq: r.readVarint()}
	position := d.QueueCursor
	for i := range d.Claims {
		position = store.QueuePosition{Due: r.readTime(position.Due), Seq: position.Seq + r.readVarint()}
		d.Claims[i].Position, d.Claims[i].Stake.AtRisk = position, r.readVarint() != 0
	}
	d.Activity.LastSuccessAt, d.Activity.LastFailureAt = r.readTime(time.Time{}), r.readTime(time.Time{})
	for hour := range r.readCount(store.ActivityHours) {
		d.Activity.Succeeded[hour], d.Activity.Failed[hour] = uint32(r.readVarint()), uint32(r.readVarint())
	}
	d.LastJournal = r.readVarint()
	d.LastDisableEpoch = r.readVarint()
	for _, transition := range [...]*store.Transition{&d.LastDisable, &d.LastPause, &d.LastResume} {
		transition.At = r.readTime(time.Time{})
		transition.Cause = r.readString()
	}
	d.UnknownFields = string(r.rest)
	return r.err
}

// EncodeKeys packs a list of endpoint keys, which has no version byte. The result is not nil.
func EncodeKeys(keys []store.EndpointKey) []byte {
	packed := []byte{}
	for _, key := range keys {
		packed = binary.AppendVarint(packed, int64(key))
	}
	return packed
}

// DecodeKeys undoes EncodeKeys.
func DecodeKeys(packed []byte) (keys []store.EndpointKey, err error) {
	r := reader{rest: packed}
	for len(r.rest) > 0 {
		keys = append(keys, store.EndpointKey(r.readVarint()))
	}
	return keys, r.err
}

func appendVarints(packed []byte, values ...int64) []byte {
	for _, value := range values {
		packed = binary.AppendVarint(packed, value)
	}
	return packed
}

func encodeTime(t time.Time) int64 { return t.UnixMicro() - ZeroTimeMicros }

func subtractTimes(a, b time.Time) int64 { return a.UnixMicro() - b.UnixMicro() }

func encodeBool(value bool) int64 {
	if value {
		return 1
	}
	return 0
}

var errCorrupt = errors.New("a packed column is corrupt")

// reader returns zeros after the end of its input, and after an error.
type reader struct {
	rest []byte
	err  error
}

func newReader(packed []byte) reader {
	switch {
	case len(packed) == 0:
		return reader{}
	case packed[0] != layoutVersion:
		return reader{err: fmt.Errorf("a packed column has layout version %d, and this program reads version %d; upgrade hookretry", packed[0], layoutVersion)}
	}
	return reader{rest: packed[1:]}
}

func (r *reader) markCorrupt() { r.rest, r.err = nil, errCorrupt }

func (r *reader) requireMore() {
	if len(r.rest) == 0 {
		r.markCorrupt()
	}
}

func (r *reader) readVarint() int64 {
	if len(r.rest) == 0 {
		return 0
	}
	value, size := binary.Varint(r.rest)
	if size <= 0 {
		r.markCorrupt()
		return 0
	}
	r.rest = r.rest[size:]
	return value
}

func (r *reader) readCount(limit int) int {
	count := r.readVarint()
	if count < 0 || count > int64(limit) {
		r.markCorrupt()
		return 0
	}
	return int(count)
}

// readTime reads a time that is stored as its distance from base.
func (r *reader) readTime(base time.Time) time.Time {
	if distance := r.readVarint(); distance != 0 {
		return DecodeTime(base.UnixMicro() + distance)
	}
	return base
}

func (r *reader) readString() string {
	byteCount := r.readVarint()
	if byteCount < 0 || byteCount > int64(len(r.rest)) {
		r.markCorrupt()
		return ""
	}
	text := string(r.rest[:byteCount])
	r.rest = r.rest[byteCount:]
	return text
}

func (r *reader) readKey() (key store.Key) {
	r.rest = r.rest[copy(key[:], r.rest):]
	return key
}
