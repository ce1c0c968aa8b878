package httpsender_test

import (
	"bufio"
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/signature"
)

func signLikeGitHub(header http.Header, req hookretry.Request, _ time.Time) error {
	mac := hmac.New(sha256.New, []byte(req.Secrets[0].Reveal()))
	mac.Write(req.Body)
	header.Set("X-Hub-Signature-256", "sha256="+hex.EncodeToString(mac.Sum(nil)))
	return nil
}

// captureHeaderLines sends req to a loopback listener, and returns the sorted header lines as they
// were on the wire, without those that every request has.
func captureHeaderLines(t *testing.T, format *httpsender.WireFormat, req hookretry.Request) []string {
	listener := CloseOnCleanup(t, Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")))
	received := make(chan string, 1)
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer func() { _ = conn.Close() }()
		var raw bytes.Buffer
		_, _ = io.Copy(io.Discard, Must(http.ReadRequest(bufio.NewReader(io.TeeReader(conn, &raw)))).Body)
		received <- raw.String()
		_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
	}()
	req.URL = "http://" + listener.Addr().String()
	Must(newSender(t, httpsender.Config{WireFormat: format}).Send(t.Context(), req))
	head, _, _ := strings.Cut(<-received, "\r\n\r\n")
	return slices.DeleteFunc(slices.Sorted(slices.Values(strings.Split(head, "\r\n")[1:])), func(line string) bool {
		name, _, _ := strings.Cut(line, ":")
		return slices.Contains([]string{"Host", "User-Agent", "Content-Length", "Accept-Encoding"}, name)
	})
}

// The vector is from "Validating webhook deliveries" in GitHub's documentation.
func TestWireFormatMatchesGitHubVector(t *testing.T) {
	const secret, expectedLine = "It's a Secret to Everybody", "X-Hub-Signature-256: sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
	format := &httpsender.WireFormat{DeliveryIDHeader: "X-GitHub-Delivery", EventTypeHeader: "X-GitHub-Event", Sign: signLikeGitHub}
	req := hookretry.Request{
		DeliveryID: "d1", EventType: "push", Body: []byte("Hello, World!"), Secrets: []hookretry.Secret{secret},
		Headers: map[string]hookretry.Secret{"x-github-delivery": "forged"},
	}
	expected := []string{"Content-Type: application/json", "X-GitHub-Delivery: d1", "X-GitHub-Event: push", expectedLine}
	RequireEqual(t, "headers", captureHeaderLines(t, format, req), expected)

	req.Secrets, req.Attempt = []hookretry.Secret{"new secret", secret}, 2
	RequireEqual(t, "headers of the second attempt during a rotation", captureHeaderLines(t, format, req), expected)
}

func TestWireFormatSendsOnlyNamedHeaders(t *testing.T) {
	req := hookretry.Request{DeliveryID: "d1", EventID: "e1", EventType: "push", Attempt: 3, ContentType: "text/xml"}
	RequireEqual(t, "no names, and an unsigned endpoint", captureHeaderLines(t, &httpsender.WireFormat{Sign: signLikeGitHub}, req), []string{"Content-Type: text/xml"})
	format := &httpsender.WireFormat{DeliveryIDHeader: "Idempotency-Key", EventIDHeader: "event-id", AttemptHeader: "X-Attempt", Sign: signLikeGitHub}
	RequireEqual(t, "names", captureHeaderLines(t, format, req), []string{"Content-Type: text/xml", "X-Attempt: 3", "event-id: e1", "idempotency-key: d1"})
}

func TestWireFormatSignsWithBuiltInSchemes(t *testing.T) {
	const secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
	for scheme, verifier := range map[hookretry.Scheme]signature.Verifier{
		hookretry.SchemeTimestamped: {Secrets: []string{secret}, HeaderName: "X-ACME-Sig"},
		hookretry.SchemeStandard:    {Secrets: []string{secret}, Standard: true},
	} {
		req, header := hookretry.Request{DeliveryID: "d1", Body: []byte("{}"), Secrets: []hookretry.Secret{secret}, Scheme: scheme}, http.Header{}
		for _, line := range captureHeaderLines(t, &httpsender.WireFormat{SignatureHeader: "X-ACME-Sig"}, req) {
			name, value, _ := strings.Cut(line, ": ")
			header.Add(name, value)
		}
		RequireNoError(t, verifier.Verify(header, req.Body))
	}
}

func TestSigningFailureIsLocalError(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the request was sent") }))
	defer server.Close()
	for _, sign := range []func(http.Header, hookretry.Request, time.Time) error{
		func(http.Header, hookretry.Request, time.Time) error {
			return errors.New("the key service is unavailable")
		},
		func(header http.Header, _ hookretry.Request, _ time.Time) error {
			header.Set("X-Signature", "abc\n")
			return nil
		},
	} {
		sender := newSender(t, httpsender.Config{WireFormat: &httpsender.WireFormat{Sign: sign}})
		RequireEqual(t, "result", sendAndDescribe(t, sender, hookretry.Request{URL: server.URL, Secrets: []hookretry.Secret{"secret"}}), "0 local")
	}
}

func TestInvalidWireFormatIsRefused(t *testing.T) {
	for expectedText, format := range map[string]httpsender.WireFormat{
		"exactly one":     {},
		"SignatureHeader": {SignatureHeader: "X-Sig", Sign: signLikeGitHub},
		"twice":           {SignatureHeader: "X-Sig", EventIDHeader: "x-sig"},
		"character":       {SignatureHeader: "X Sig"},
		"the connection":  {SignatureHeader: "Host"},
	} {
		_, err := httpsender.New(httpsender.Config{WireFormat: &format})
		RequireErrorContains(t, err, "Config.WireFormat", expectedText)
	}
}

func TestSendReturnsResponseHeaders(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Request-Id", "r1")
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer server.Close()
	response := Must(newSender(t, httpsender.Config{}).Send(t.Context(), hookretry.Request{URL: server.URL}))
	RequireEqual(t, "X-Request-Id", response.Headers["X-Request-Id"], []string{"r1"})
}
