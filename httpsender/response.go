package httpsender

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	bodyTimeout  = time.Second
	maxBodyBytes = 16 << 10
	// maxDrainBytes is how much more of a body is discarded so that its connection can be reused.
	maxDrainBytes = 64 << 10
)

// readBody returns the part of the body that arrives within bodyTimeout and before ctx ends, up to
// maxBodyBytes, and closes the body. The status code has already decided the attempt. cancel ends ctx.
func (s *Sender) readBody(ctx context.Context, cancel context.CancelFunc, response *http.Response) []byte {
	if response.Body == nil { // from a Config.Transport
		return nil
	}
	if response.Body == http.NoBody || response.StatusCode == http.StatusSwitchingProtocols {
		_ = response.Body.Close() // The body of a 101 is the raw connection.
		return nil
	}
	defer time.AfterFunc(bodyTimeout, cancel).Stop()
	buffer := &bodyBuffer{}
	if response.ProtoMajor == 1 && s.ownsTransport() {
		buffer.readResponse(response)
		_ = response.Body.Close()
	} else { // Over HTTP/2, Read and Close write to the connection and ignore ctx while they do.
		done := make(chan struct{})
		go func() {
			buffer.readResponse(response)
			close(done)
			_ = response.Body.Close()
		}()
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	body := buffer.getBytes()
	if response.StatusCode >= http.StatusMultipleChoices && strings.EqualFold(response.Header.Get("Content-Encoding"), "gzip") {
		// This error page was compressed in spite of Accept-Encoding.
		if decoder, err := gzip.NewReader(bytes.NewReader(body)); err == nil {
			body, _ = io.ReadAll(io.LimitReader(decoder, maxBodyBytes))
		}
	}
	return body
}

// bodyBuffer holds the start of a response body. getBytes may run concurrently with readResponse.
type bodyBuffer struct {
	mutex sync.Mutex
	data  []byte
}

func (b *bodyBuffer) getBytes() []byte {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return slices.Clip(b.data)
}

// readResponse stores up to maxBodyBytes of the body, and then discards up to maxDrainBytes.
func (b *bodyBuffer) readResponse(response *http.Response) {
	growBytes := 512
	if length := response.ContentLength; length >= 0 {
		growBytes = int(min(length, maxBodyBytes)) + 1 // The extra byte is for the Read that returns io.EOF.
	}
	var data []byte
	for len(data) < maxBodyBytes {
		if len(data) == cap(data) {
			data = slices.Grow(data, growBytes)
		}
		byteCount, err := response.Body.Read(data[len(data):min(cap(data), maxBodyBytes)])
		data = data[:len(data)+byteCount]
		b.mutex.Lock()
		b.data = data
		b.mutex.Unlock()
		if err != nil {
			return
		}
	}
	_, _ = io.CopyN(io.Discard, response.Body, maxDrainBytes)
}

// parseRetryAfter parses a number of seconds or a date. It returns 0 for another value or a past date.
func (s *Sender) parseRetryAfter(value string) time.Duration {
	if value == "" {
		return 0
	}
	if seconds, err := strconv.ParseUint(value, 10, 64); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(min(seconds, math.MaxInt64/uint64(time.Second))) * time.Second
	}
	if retryTime, err := http.ParseTime(value); err == nil {
		return max(s.config.Clock.Until(retryTime), 0)
	}
	return 0
}
