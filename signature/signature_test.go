package signature_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/hookretry/hookretry/signature"
)

const standardSecret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"

func signBody(t testing.TB, s signature.Signer, id string, at time.Time, body string) http.Header {
	h := http.Header{}
	if err := s.Sign(h, id, at, []byte(body)); err != nil {
		t.Fatal(err)
	}
	return h
}

// The vectors are from the tests of Hook0 and of the Standard Webhooks library.
func TestPublishedVectors(t *testing.T) {
	actual := signBody(t, signature.Signer{Secrets: []string{"secret"}}, "", time.Unix(1636936200, 0), "hello !").Get("HotCodePush-Signature")
	if actual != "t=1636936200,v1=1b3d69df55f1e52f05224ba94a5162abeb17ef52cd7f4948c390f810d6a87e98" {
		t.Errorf("got %s", actual)
	}
	h := signBody(t, signature.Signer{Secrets: []string{standardSecret}, Standard: true}, "msg_p5jXN8AQM9LWM0D4loKWxJek", time.Unix(1614265330, 0), `{"test": 2432232314}`)
	if actual := h.Get("webhook-signature"); actual != "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=" {
		t.Errorf("got %s", actual)
	}
}

func TestStandardWebhooksInBothDirections(t *testing.T) {
	reference, err := standardwebhooks.NewWebhook(standardSecret)
	if err != nil {
		t.Fatal(err)
	}
	const body = "{\"text\": \"日本語\"}\r\n"
	h := signBody(t, signature.Signer{Secrets: []string{"whsec_bmV3ZXI=", standardSecret}, Standard: true}, "id", time.Now(), body)
	if err := reference.Verify([]byte(body), h); err != nil {
		t.Errorf("the reference library rejects our signature: %v", err)
	}
	now := time.Now()
	mac, err := reference.Sign("other", now, []byte(body))
	h = http.Header{"Webhook-Id": {"other"}, "Webhook-Timestamp": {fmt.Sprint(now.Unix())}, "Webhook-Signature": {"v1a,later " + mac}}
	verifier := signature.Verifier{Secrets: []string{standardSecret}, Standard: true}
	if err = errors.Join(err, verifier.Verify(h, []byte(body))); err != nil {
		t.Errorf("Verify rejects the reference library's signature: %v", err)
	}
	for id, expected := range map[string]error{"changed": signature.ErrMismatch, "": signature.ErrMalformed} {
		if h.Set("webhook-id", id); !errors.Is(verifier.Verify(h, []byte(body)), expected) {
			t.Errorf("the id %q does not give %v", id, expected)
		}
	}
}

func TestVerifyChecksSignatureTimestampAndFormat(t *testing.T) {
	now := time.Unix(1_900_000_000, 999_999_999)
	formatHeader := func(skew int64, secrets ...string) string {
		return signBody(t, signature.Signer{Secrets: secrets}, "", time.Unix(now.Unix()+skew, 0), "body").Get("HotCodePush-Signature")
	}
	validHeader := formatHeader(0, "a")
	for value, expected := range map[string]error{
		validHeader: nil, formatHeader(0, "b"): nil, formatHeader(0, "x", "a"): nil, formatHeader(300, "a"): nil, formatHeader(-300, "a"): nil, strings.Replace(validHeader, ",", ", v0=1, ", 1): nil,
		formatHeader(301, "a"): signature.ErrTimestamp, formatHeader(-301, "a"): signature.ErrTimestamp, "t=-9223372036854775808,v1=0": signature.ErrTimestamp,
		formatHeader(0, "x"): signature.ErrMismatch, validHeader[:len(validHeader)-1]: signature.ErrMismatch, validHeader + ",t=1900000001": signature.ErrMismatch,
		"": signature.ErrMalformed, "t=1900000000": signature.ErrMalformed, validHeader[13:]: signature.ErrMalformed, "t=soon,v1=0": signature.ErrMalformed,
	} {
		v := signature.Verifier{Secrets: []string{"a", "b"}, Now: func() time.Time { return now }}
		if err := v.Verify(http.Header{"Hotcodepush-Signature": {value}}, []byte("body")); !errors.Is(err, expected) {
			t.Errorf("%q: got %v, expected %v", value, err, expected)
		}
	}
	for _, s := range []signature.Signer{{}, {Secrets: []string{"a", ""}}, {Secrets: []string{"whsec_"}, Standard: true}, {Secrets: []string{"abcd!"}, Standard: true}} {
		verifying := signature.Verifier{Secrets: s.Secrets, Standard: s.Standard}.Verify(http.Header{}, nil)
		if signing := s.Sign(http.Header{}, "id", now, nil); !errors.Is(signing, signature.ErrSecret) || !errors.Is(verifying, signature.ErrSecret) {
			t.Errorf("%q: got %v and %v", s.Secrets, signing, verifying)
		}
	}
}

func TestMiddleware(t *testing.T) {
	largest := strings.Repeat("é", 1<<19)
	for name, c := range map[string]struct {
		secret, signedBody string
		body               io.Reader
		expected           int
	}{
		"a character split between reads": {"a", "é", iotest.OneByteReader(strings.NewReader("é")), 200},
		"the largest body":                {"a", largest, strings.NewReader(largest), 200},
		"a byte more":                     {"a", largest + "x", strings.NewReader(largest + "x"), 413},
		"a changed body":                  {"a", "{}", strings.NewReader("{ }"), 401},
		"a broken body":                   {"a", "", iotest.ErrReader(io.ErrUnexpectedEOF), 400},
		"an empty secret":                 {"", "", strings.NewReader(""), 500},
	} {
		req, recorder := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", c.body), httptest.NewRecorder()
		req.Header = signBody(t, signature.Signer{Secrets: []string{"a"}, Brand: "Acme"}, "", time.Now(), c.signedBody)
		handled := false
		signature.Verifier{Secrets: []string{c.secret}, Brand: "Acme"}.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			handled = string(body) == c.signedBody
		})).ServeHTTP(recorder, req)
		if recorder.Code != c.expected || handled != (c.expected == 200) {
			t.Errorf("%s: got %d, handled %v", name, recorder.Code, handled)
		}
	}
	if actual := signature.DeliveryHeader("") + " " + signature.DeliveryHeader("Acme"); actual != "HotCodePush-Delivery-Id Acme-Delivery-Id" {
		t.Errorf("got %s", actual)
	}
}

func TestRewrittenHeadersVerify(t *testing.T) {
	secrets := []string{standardSecret, "whsec_bmV3ZXI="}
	for name, rewriteValue := range map[string]func(string) []string{
		"split at commas":          func(value string) []string { return strings.Split(value, ",") },
		"split at spaces":          strings.Fields,
		"white space after commas": func(value string) []string { return []string{strings.ReplaceAll(value, ",", " ,\t ")} },
		"joined with commas":       func(value string) []string { return []string{strings.ReplaceAll(value, " ", ",")} },
		"joined with a space too":  func(value string) []string { return []string{strings.ReplaceAll(value, " ", ", ")} },
		"padded":                   func(value string) []string { return []string{" " + value + "\t"} },
		"repeated":                 func(value string) []string { return []string{value, value} },
	} {
		for _, standard := range []bool{false, true} {
			for _, rewriteName := range []func(string) string{http.CanonicalHeaderKey, strings.ToLower} {
				header := http.Header{}
				for key, values := range signBody(t, signature.Signer{Secrets: secrets, Standard: standard}, "id", time.Now(), "body") {
					header[rewriteName(key)] = rewriteValue(values[0])
				}
				for _, secret := range secrets {
					if err := (signature.Verifier{Secrets: []string{secret}, Standard: standard}).Verify(header, []byte("body")); err != nil {
						t.Errorf("%s: %q: %v", name, header, err)
					}
				}
			}
		}
	}
}

func TestASecretWithWhiteSpaceIsNamedInTheError(t *testing.T) {
	verifyRequest := func(signingSecret, verifyingSecret string, standard bool) error {
		header := signBody(t, signature.Signer{Secrets: []string{signingSecret}, Standard: standard}, "id", time.Now(), "")
		return signature.Verifier{Secrets: []string{"whsec_AAAA", verifyingSecret}, Standard: standard}.Verify(header, nil)
	}
	for _, padded := range []string{standardSecret + " \r\n", "\t" + standardSecret, "\ufeff" + standardSecret, standardSecret + "\u00a0"} {
		for _, standard := range []bool{false, true} {
			if err := verifyRequest(standardSecret, padded, standard); !errors.Is(err, signature.ErrSecret) || !strings.Contains(err.Error(), "Secrets[1] has leading or trailing white space") {
				t.Errorf("%q: got %v, expected ErrSecret", padded, err)
			}
		}
		if err := verifyRequest(padded, padded, false); err != nil {
			t.Errorf("%q on both sides: %v", padded, err)
		}
		if err := verifyRequest("another secret", padded, false); !errors.Is(err, signature.ErrMismatch) {
			t.Errorf("%q with a forged signature: got %v, expected ErrMismatch", padded, err)
		}
	}
}

// FuzzVerify checks that an arbitrary header value is rejected, and that it verifies once the correct
// signature is appended to it.
func FuzzVerify(f *testing.F) {
	now := time.Unix(1_900_000_000, 0)
	f.Add("t=1900000000,v1=00", "1900000000", false)
	f.Add("v1,AAAA v1,", "+1900000000", true)
	f.Fuzz(func(t *testing.T, value, timestamp string, standard bool) {
		verifier := signature.Verifier{Secrets: []string{standardSecret}, Standard: standard, Now: func() time.Time { return now }}
		header := http.Header{"Hotcodepush-Signature": {value}, "Webhook-Signature": {value}, "Webhook-Id": {"id"}, "Webhook-Timestamp": {timestamp}}
		if verifier.Verify(header, nil) == nil {
			t.Errorf("%q verified", value)
		}
		header = signBody(t, signature.Signer{Secrets: verifier.Secrets, Standard: standard}, "id", now, "")
		for _, name := range []string{"Hotcodepush-Signature", "Webhook-Signature"} {
			header.Set(name, value+","+header.Get(name))
		}
		if err := verifier.Verify(header, nil); err != nil {
			t.Errorf("%q: %v", header, err)
		}
	})
}

func ExampleVerifier_Middleware() {
	verifier := signature.Verifier{Secrets: []string{"the endpoint's secret"}}
	handler := verifier.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }))

	for _, secret := range []string{"the endpoint's secret", "a guess"} {
		req, recorder := httptest.NewRequest(http.MethodPost, "/webhooks", strings.NewReader("{}")), httptest.NewRecorder() //nolint:noctx // An example.
		if err := (signature.Signer{Secrets: []string{secret}}).Sign(req.Header, "", time.Now(), []byte("{}")); err == nil {
			handler.ServeHTTP(recorder, req)
			fmt.Println(recorder.Code)
		}
	}
	// Output:
	// 204
	// 401
}
