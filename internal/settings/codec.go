package settings

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"errors"
	"fmt"
)

const keyBytes = 32

// ErrNoKey means that settings are encrypted with a key that the Codec does not have.
var ErrNoKey = errors.New("its settings are encrypted, and no key in Config.EncryptionKeys opens them")

// Codec converts Settings to and from their stored form. With keys, it encrypts Settings.Private
// with AES-256-GCM, bound to the endpoint's id.
type Codec struct{ ciphers []cipher.AEAD }

// NewCodec returns a Codec that encrypts with the first of keys, and decrypts with any of them.
func NewCodec(keys [][]byte) (Codec, error) {
	var codec Codec
	for index, key := range keys {
		if len(key) != keyBytes {
			return Codec{}, fmt.Errorf("has a key of %d bytes at index %d, and each must have %d", len(key), index, keyBytes)
		}
		block, err := aes.NewCipher(key)
		if err != nil {
			return Codec{}, err
		}
		aead, err := cipher.NewGCMWithRandomNonce(block)
		if err != nil {
			return Codec{}, err
		}
		codec.ciphers = append(codec.ciphers, aead)
	}
	return codec, nil
}

// HasKeys reports whether the Codec encrypts.
func (c Codec) HasKeys() bool { return len(c.ciphers) > 0 }

// Encode returns the stored form of s.
func (c Codec) Encode(endpointID string, s Settings) (string, error) {
	s.Encrypted = nil
	if c.HasKeys() {
		plaintext, err := json.Marshal(s.Private)
		if err != nil {
			return "", err
		}
		s.Private, s.Encrypted = Private{}, c.ciphers[0].Seal(nil, nil, plaintext, []byte(endpointID)) //nolint:gosec // The AEAD generates its own nonce.
	}
	text, err := json.Marshal(s)
	return string(text), err
}

// Decode undoes Encode. With an error, it still returns the fields that it could read.
func (c Codec) Decode(endpointID, stored string) (*Settings, error) {
	s := &Settings{}
	if err := json.Unmarshal([]byte(stored), s); err != nil || s.Encrypted == nil {
		return s, err
	}
	for _, aead := range c.ciphers {
		if plaintext, err := aead.Open(nil, nil, s.Encrypted, []byte(endpointID)); err == nil {
			return s, json.Unmarshal(plaintext, &s.Private)
		}
	}
	return s, ErrNoKey
}
