package httpsender

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/weburl"
)

// parseURL normalizes rawURL, and requires the scheme http or https.
func parseURL(rawURL string) (*url.URL, error) {
	normalized, err := weburl.Normalize(rawURL)
	if err != nil {
		return nil, fmt.Errorf("the URL %w", err)
	}
	parsed, err := url.Parse(normalized)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, errors.New("the URL's scheme is not http or https")
	}
	return parsed, nil
}

// preparePost sets x.url, x.header and x.isForwarded from x.request.
func (x *exchange) preparePost() error {
	s := x.sender
	req := &x.request
	target, err := parseURL(req.URL)
	if err != nil {
		return &hookretry.SendError{Kind: hookretry.KindURL, Err: err}
	}
	if s.config.Proxy != nil {
		if err := s.guard.checkHost(target.Hostname()); err != nil {
			return &hookretry.SendError{Kind: hookretry.KindBlocked, Err: err}
		}
	}
	x.url = target
	x.isForwarded = s.hasHTTPProxy() && target.Scheme == "http"
	values := []string{cmp.Or(req.ContentType, "application/json"), "identity", s.config.UserAgent, req.DeliveryID} // one allocation for four headers
	x.header = http.Header{"Content-Type": values[0:1:1], "Accept-Encoding": values[1:2:2], "User-Agent": values[2:3:3]}
	if user := target.User; user != nil {
		password, _ := user.Password()
		(&http.Request{Header: x.header}).SetBasicAuth(user.Username(), password)
	}
	for name, value := range req.Headers {
		x.header[http.CanonicalHeaderKey(name)] = []string{strings.Trim(value.Reveal(), " \t")} // HTTP/2 forbids the padding that HTTP/1.1 ignores.
	}
	if err := s.format.setHeaders(x.header, req, values[3:], s.config.Clock.Now()); err != nil {
		return hookretry.LocalFault(err)
	}
	return nil
}

// newPost returns one request of the exchange.
func (x *exchange) newPost(ctx context.Context) *http.Request {
	post := http.Request{
		Method: http.MethodPost, URL: x.url, Host: x.url.Host, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: x.header, Body: x.newBody(), ContentLength: int64(len(x.request.Body)),
		GetBody: func() (io.ReadCloser, error) { return nil, errNotProcessed },
	}
	if !x.sender.ownsTransport() {
		post.GetBody = func() (io.ReadCloser, error) { return x.newBody(), nil }
	}
	return post.WithContext(ctx)
}

func (x *exchange) newBody() io.ReadCloser {
	if len(x.request.Body) == 0 {
		return http.NoBody
	}
	return io.NopCloser(bytes.NewReader(x.request.Body))
}
