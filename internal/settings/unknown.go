package settings

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"strings"
)

// These are Settings and Private without their methods.
type (
	settingsFields Settings
	privateFields  Private
)

// MarshalJSON implements json.Marshaler.
func (s Settings) MarshalJSON() ([]byte, error) {
	return marshalObject(settingsFields(s), s.UnknownKeys)
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *Settings) UnmarshalJSON(data []byte) error {
	return unmarshalObject(data, (*settingsFields)(s), &s.UnknownKeys)
}

// MarshalJSON implements json.Marshaler.
func (p Private) MarshalJSON() ([]byte, error) { return marshalObject(privateFields(p), p.UnknownKeys) }

// UnmarshalJSON implements json.Unmarshaler.
func (p *Private) UnmarshalJSON(data []byte) error {
	return unmarshalObject(data, (*privateFields)(p), &p.UnknownKeys)
}

func marshalObject[T any](known T, unknown map[string]json.RawMessage) ([]byte, error) {
	data, err := json.Marshal(known)
	if err != nil || len(unknown) == 0 {
		return data, err
	}
	merged := maps.Clone(unknown)
	if err := json.Unmarshal(data, &merged); err != nil {
		return nil, err
	}
	return json.Marshal(merged)
}

func unmarshalObject[T any](data []byte, known *T, unknown *map[string]json.RawMessage) error {
	strict := json.NewDecoder(bytes.NewReader(data))
	if strict.DisallowUnknownFields(); strict.Decode(known) == nil {
		return nil
	}
	if err := json.Unmarshal(data, known); err != nil {
		return err
	}
	err := json.Unmarshal(data, unknown)
	for field := range reflect.TypeFor[T]().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		delete(*unknown, key)
	}
	return err
}
