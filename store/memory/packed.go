package memory

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"time"

	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/store"
)

// appendFields packs a bit mask of the fields that are not zero, and then those fields.
func appendFields(packed []byte, numbers []int64, texts ...string) []byte {
	var mask uint64
	for i, number := range numbers {
		if number != 0 {
			mask |= 1 << i
		}
	}
	for i, text := range texts {
		if text != "" {
			mask |= 1 << (len(numbers) + i)
		}
	}
	packed = binary.AppendUvarint(packed, mask)
	for remaining := mask & (1<<len(numbers) - 1); remaining != 0; remaining &= remaining - 1 {
		packed = binary.AppendUvarint(packed, uint64(numbers[bits.TrailingZeros64(remaining)]))
	}
	for _, text := range texts {
		if text != "" {
			packed = append(binary.AppendUvarint(packed, uint64(len(text))), text...)
		}
	}
	return packed
}

// readFields reverses appendFields into zeroed slices, and returns what follows the fields.
func readFields(packed string, numbers []int64, texts []string) (rest string) {
	mask, rest := readUvarint(packed)
	for ; mask != 0; mask &= mask - 1 {
		var value uint64
		value, rest = readUvarint(rest)
		if i := bits.TrailingZeros64(mask); i < len(numbers) {
			numbers[i] = int64(value)
		} else {
			texts[i-len(numbers)], rest = rest[:value], rest[value:]
		}
	}
	return rest
}

// readUvarint is binary.Uvarint for a string that starts with a valid value.
func readUvarint(packed string) (value uint64, rest string) {
	for i := 0; ; i++ {
		if value |= uint64(packed[i]&0x7f) << (7 * i); packed[i] < 0x80 {
			return value, packed[i+1:]
		}
	}
}

func encodeBool(value bool) int64 {
	if value {
		return 1
	}
	return 0
}

// timeBase is the time of an event in microseconds. Its records store their times as offsets from it.
type timeBase int64

func getTimeBase(event store.Key) timeBase { return timeBase(event.Time().UnixMicro()) }

// encodeTime reserves 0 for the zero time.
func (base timeBase) encodeTime(at time.Time) int64 {
	if at.IsZero() {
		return 0
	}
	return (at.UnixMicro()-int64(base))<<1 | 1
}

func (base timeBase) decodeTime(encoded int64) time.Time {
	if encoded == 0 {
		return time.Time{}
	}
	return time.UnixMicro(int64(base) + encoded>>1).UTC()
}

// packedEvent is a store.Event without its key, and with its body last. It omits an ID that is
// generated from that key. It is never empty.
type packedEvent string

// eventFields are the parts of a packedEvent.
type eventFields struct {
	seq                               int64
	topicNumber                       int // in Store.topics
	hasGeneratedID                    bool
	givenID, attributes, missed, body string
}

// packEvent returns a packedEvent up to its body, in s.buffer.
func (s *Store) packEvent(event *store.Event, seq int64, topicNumber int, hasGeneratedID bool) []byte {
	var missed []byte
	for _, key := range event.Missed {
		missed = binary.AppendUvarint(missed, uint64(key))
	}
	s.buffer = appendFields(s.buffer[:0], []int64{seq, int64(topicNumber), encodeBool(hasGeneratedID)},
		keepIf(!hasGeneratedID, event.ID), event.Attributes, string(missed))
	return s.buffer
}

func (p packedEvent) readFields() eventFields {
	var numbers [3]int64
	var texts [3]string
	body := readFields(string(p), numbers[:], texts[:])
	return eventFields{numbers[0], int(numbers[1]), numbers[2] != 0, texts[0], texts[1], texts[2], body}
}

func (s *Store) unpackEvent(key store.Key, packed packedEvent, withBody bool) store.Event {
	fields := packed.readFields()
	topic := s.topics.getTopic(fields.topicNumber)
	event := store.Event{
		Key: key, Seq: fields.seq, Tenant: topic.Tenant, Type: topic.Type, ID: fields.givenID, Attributes: fields.attributes, BodyBytes: len(fields.body),
	}
	if fields.hasGeneratedID {
		event.ID = ids.Format(ids.Event, key)
	}
	for missed := fields.missed; missed != ""; {
		var endpoint uint64
		endpoint, missed = readUvarint(missed)
		event.Missed = append(event.Missed, store.EndpointKey(endpoint))
	}
	if withBody && fields.body != "" {
		event.Body = []byte(fields.body)
	}
	return event
}

// packedDelivery is a store.Delivery without its key, followed by its attempts. It is never empty.
type packedDelivery string

func listStatuses() []store.Status {
	return []store.Status{store.StatusSucceeded, store.StatusPending, store.StatusFailed}
}

// packDelivery returns a packedDelivery in s.buffer.
func (s *Store) packDelivery(delivery *store.Delivery, attempts string) []byte {
	state, base := &delivery.State, getTimeBase(delivery.Key.Event)
	s.buffer = appendFields(s.buffer[:0], []int64{
		delivery.Seq, int64(delivery.BodyBytes), int64(slices.Index(listStatuses(), state.Status)), state.Epoch, int64(state.Attempts),
		base.encodeTime(delivery.LastAttemptAt), int64(delivery.LastStatusCode), int64(state.Step), base.encodeTime(state.Due),
		base.encodeTime(state.Resume), int64(state.Interruptions), int64(state.Crashes), encodeBool(state.Once), base.encodeTime(state.ScheduleStart),
		base.encodeTime(delivery.FinishedAt),
	}, string(state.Reason), delivery.ImportedID, delivery.UnknownFields)
	s.buffer = append(s.buffer, attempts...)
	return s.buffer
}

func (p packedDelivery) unpackDelivery(key store.DeliveryKey) (delivery store.Delivery, attempts string) {
	var numbers [15]int64
	var texts [3]string
	attempts, base := readFields(string(p), numbers[:], texts[:]), getTimeBase(key.Event)
	return store.Delivery{
		Key: key, Seq: numbers[0], BodyBytes: int(numbers[1]), LastAttemptAt: base.decodeTime(numbers[5]), LastStatusCode: int(numbers[6]),
		ImportedID: texts[1], UnknownFields: texts[2], FinishedAt: base.decodeTime(numbers[14]),
		State: store.DeliveryState{
			Status: listStatuses()[numbers[2]], Reason: store.Reason(texts[0]), Epoch: numbers[3], Attempts: int(numbers[4]), Step: int(numbers[7]),
			Due: base.decodeTime(numbers[8]), Resume: base.decodeTime(numbers[9]), Interruptions: int(numbers[10]), Crashes: int(numbers[11]),
			Once: numbers[12] != 0, ScheduleStart: base.decodeTime(numbers[13]),
		},
	}, attempts
}

// appendAttempt returns delivery followed by attempt, in s.buffer.
func (s *Store) appendAttempt(delivery packedDelivery, attempt *store.Attempt) []byte {
	s.buffer = appendFields(append(s.buffer[:0], delivery...), []int64{
		attempt.Seq, int64(attempt.Number), getTimeBase(attempt.Delivery.Event).encodeTime(attempt.Start), int64(attempt.Duration),
		int64(attempt.StatusCode), encodeBool(attempt.Late),
	}, attempt.Kind, attempt.Error, string(attempt.Response), attempt.Attributes)
	return s.buffer
}

// unpackAttempts returns the attempts in the order in which they were added.
func (p packedDelivery) unpackAttempts(key store.DeliveryKey) (attempts []store.Attempt) {
	for _, rest := p.unpackDelivery(key); rest != ""; {
		var numbers [6]int64
		var texts [4]string
		rest = readFields(rest, numbers[:], texts[:])
		attempt := store.Attempt{
			Delivery: key, Seq: numbers[0], Number: int(numbers[1]), Start: getTimeBase(key.Event).decodeTime(numbers[2]),
			Duration: time.Duration(numbers[3]), StatusCode: int(numbers[4]), Late: numbers[5] != 0,
			Kind: texts[0], Error: texts[1], Attributes: texts[3],
		}
		if texts[2] != "" {
			attempt.Response = []byte(texts[2])
		}
		attempts = append(attempts, attempt)
	}
	return attempts
}
