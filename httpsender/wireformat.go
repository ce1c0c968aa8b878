package httpsender

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/validate"
	"github.com/hookretry/hookretry/signature"
)

// WireFormat replaces the default signature and delivery id headers with those of an existing sender.
// A header whose name is empty is not sent. Over HTTP/1.1 a name keeps its case.
//
// An endpoint with hookretry.SchemeStandard is still signed by that scheme, so receivers can switch to
// it one at a time.
type WireFormat struct {
	DeliveryIDHeader, EventIDHeader, EventTypeHeader string
	// AttemptHeader carries the number of the attempt, from 1.
	AttemptHeader string

	// SignatureHeader carries the default scheme's "t=<unix seconds>,v1=<hex>". Set either it or Sign.
	SignatureHeader string
	// Sign adds a signature to header, which has all other headers already. It is called concurrently,
	// once for each attempt, and not for an unsigned endpoint. Its error is a local error.
	//
	// req.Secrets is never empty. During a rotation each attempt has another one first, so a format
	// with a single signature can use req.Secrets[0].
	Sign func(header http.Header, req hookretry.Request, signingTime time.Time) error
}

// validateFields returns a predicate whose subject is f.
func (f *WireFormat) validateFields() error {
	if (f.SignatureHeader == "") == (f.Sign == nil) {
		return errors.New("must have exactly one of SignatureHeader and Sign")
	}
	names := []string{f.DeliveryIDHeader, f.EventIDHeader, f.EventTypeHeader, f.AttemptHeader, f.SignatureHeader}
	return validate.CheckHeaderNames(slices.DeleteFunc(names, func(name string) bool { return name == "" }))
}

// wireFormat is a WireFormat with its header names resolved.
type wireFormat struct {
	deliveryID, eventID, eventType, attempt, signature headerName
	sign                                               func(http.Header, hookretry.Request, time.Time) error
}

func newWireFormat(config *Config) wireFormat {
	f := config.WireFormat
	if f == nil {
		f = &WireFormat{
			DeliveryIDHeader: http.CanonicalHeaderKey(signature.DeliveryHeader(config.Brand)),
			SignatureHeader:  http.CanonicalHeaderKey(signature.Header(config.Brand)),
		}
	}
	return wireFormat{
		deliveryID: newHeaderName(f.DeliveryIDHeader), eventID: newHeaderName(f.EventIDHeader), eventType: newHeaderName(f.EventTypeHeader),
		attempt: newHeaderName(f.AttemptHeader), signature: newHeaderName(f.SignatureHeader), sign: f.Sign,
	}
}

// headerName is the name of a header that the Sender sets. The zero value is a header that is not sent.
type headerName struct{ canonical, onWire string }

func newHeaderName(name string) headerName {
	return headerName{canonical: http.CanonicalHeaderKey(name), onWire: name}
}

func (n headerName) isSent() bool { return n.onWire != "" }

// restoreCase moves the header from its canonical name to the configured one.
func (n headerName) restoreCase(header http.Header) {
	if values, ok := header[n.canonical]; ok && n.onWire != n.canonical {
		delete(header, n.canonical)
		header[n.onWire] = values
	}
}

// setHeaders sets the id headers and the signature, replacing an endpoint's headers of the same names.
// deliveryID holds req.DeliveryID.
func (f *wireFormat) setHeaders(header http.Header, req *hookretry.Request, deliveryID []string, now time.Time) error {
	if f.deliveryID.isSent() {
		header[f.deliveryID.canonical] = deliveryID
	}
	if f.eventID.isSent() {
		header[f.eventID.canonical] = []string{req.EventID}
	}
	if f.eventType.isSent() {
		header[f.eventType.canonical] = []string{req.EventType}
	}
	if f.attempt.isSent() {
		header[f.attempt.canonical] = []string{strconv.Itoa(req.Attempt)}
	}
	err := f.signRequest(header, req, now)
	for _, name := range [...]headerName{f.deliveryID, f.eventID, f.eventType, f.attempt, f.signature} {
		name.restoreCase(header)
	}
	// Under these canonical names, net/http would replay the POST.
	for _, name := range [...]headerName{{"Idempotency-Key", "idempotency-key"}, {"X-Idempotency-Key", "x-idempotency-key"}} {
		name.restoreCase(header)
	}
	return err
}

func (f *wireFormat) signRequest(header http.Header, req *hookretry.Request, now time.Time) error {
	if len(req.Secrets) == 0 {
		return nil
	}
	if isStandard := req.Scheme == hookretry.SchemeStandard; isStandard || f.signature.isSent() {
		signer := signature.Signer{Secrets: orderSecrets[string](req), Standard: isStandard, HeaderName: f.signature.canonical}
		return signer.Sign(header, req.DeliveryID, now, req.Body)
	}
	reordered := *req
	reordered.Secrets = orderSecrets[hookretry.Secret](req)
	if err := f.sign(header, reordered, now); err != nil {
		return fmt.Errorf("WireFormat.Sign: %w", err)
	}
	// net/http would refuse these too, with an error that counts as the receiver's failure.
	for name, values := range header {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(strings.Join(values, "")) {
			return fmt.Errorf("WireFormat.Sign: header %.80q has an invalid name or value", name)
		}
	}
	return nil
}

// orderSecrets rotates req.Secrets by one position for each attempt after the first. A receiver that
// reads only one signature of the header thus verifies by the second attempt, with either secret.
func orderSecrets[Text ~string](req *hookretry.Request) []Text {
	secrets := make([]Text, len(req.Secrets))
	offset := max(req.Attempt, 1) - 1
	for index := range secrets {
		secrets[index] = Text(req.Secrets[(index+offset)%len(secrets)])
	}
	return secrets
}
