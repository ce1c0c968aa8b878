// Package signature signs webhook requests and verifies them. It needs only the standard library,
// so a receiver can import it without the engine.
//
// A receiver wraps its handler, which then sees only requests that are signed and recent:
//
//	verifier := signature.Verifier{Secrets: []string{secret}}
//	http.Handle("POST /webhooks", verifier.Middleware(handler))
//
// There are two schemes. The default puts "t=<unix seconds>,v1=<hex>" in one header, where v1 is
// the HMAC-SHA256 of "<t>.<body>". The other is Standard Webhooks.
package signature

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// DefaultBrand is the prefix of the header names if Brand is empty.
const DefaultBrand = "HotCodePush"

// ErrSecret means that a secret is missing, is empty, has the wrong format for its scheme, or would
// match without the white space around it.
var ErrSecret = errors.New("signature: unusable secret")

// The headers of Standard Webhooks.
const (
	standardID        = "Webhook-Id"
	standardTimestamp = "Webhook-Timestamp"
	standardSignature = "Webhook-Signature"
)

// Header returns the name of the header with the default scheme's signature.
func Header(brand string) string { return cmp.Or(brand, DefaultBrand) + "-Signature" }

func getSignatureHeader(headerName, brand string) string {
	if headerName != "" {
		return headerName
	}
	return Header(brand)
}

// DeliveryHeader returns the name of the header with the delivery id, by which a receiver skips duplicates.
func DeliveryHeader(brand string) string { return cmp.Or(brand, DefaultBrand) + "-Delivery-Id" }

// Signer signs requests.
type Signer struct {
	// Secrets each add a signature, in this order.
	Secrets []string
	// Standard selects Standard Webhooks, whose secrets are "whsec_" followed by base64.
	Standard bool
	// Brand is the prefix of the default scheme's header name, and is DefaultBrand if empty.
	Brand string
	// HeaderName is the whole name of that header. It takes precedence over Brand.
	HeaderName string
}

// Sign sets the headers that sign body at signingTime. Only Standard Webhooks uses id.
func (s Signer) Sign(header http.Header, id string, signingTime time.Time, body []byte) error {
	timestamp := strconv.FormatInt(signingTime.Unix(), 10)
	signatures, err := computeSignatures(s.Secrets, s.Standard, id, timestamp, body)
	switch {
	case err != nil:
		return err
	case s.Standard:
		header.Set(standardID, id)
		header.Set(standardTimestamp, timestamp)
		header.Set(standardSignature, "v1,"+strings.Join(signatures, " v1,"))
	default:
		header.Set(getSignatureHeader(s.HeaderName, s.Brand), "t="+timestamp+",v1="+strings.Join(signatures, ",v1="))
	}
	return nil
}

// computeSignatures returns the signature of each secret, encoded as in a header.
func computeSignatures(secrets []string, standard bool, id, timestamp string, body []byte) ([]string, error) {
	if len(secrets) == 0 {
		return nil, fmt.Errorf("%w: Secrets is empty", ErrSecret)
	}
	prefix, encode := timestamp+".", hex.EncodeToString
	if standard {
		prefix, encode = id+"."+prefix, base64.StdEncoding.EncodeToString
	}
	signatures := make([]string, len(secrets))
	for index, secret := range secrets {
		key := []byte(secret)
		if standard {
			var err error
			key, err = base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
			if err != nil && trimPadding(secret) != secret {
				return nil, newPaddingError(index)
			} else if err != nil {
				return nil, fmt.Errorf("%w: Secrets[%d] is not whsec_ followed by base64", ErrSecret, index)
			}
		}
		if len(key) == 0 {
			return nil, fmt.Errorf("%w: Secrets[%d] is empty", ErrSecret, index)
		}
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(prefix))
		mac.Write(body)
		signatures[index] = encode(mac.Sum(nil))
	}
	return signatures, nil
}

// trimPadding removes surrounding white space and format characters, such as a byte order mark.
func trimPadding(secret string) string {
	return strings.TrimFunc(secret, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
}

func newPaddingError(index int) error {
	return fmt.Errorf("%w: Secrets[%d] has leading or trailing white space", ErrSecret, index)
}
