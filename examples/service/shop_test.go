package main

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/emersion/go-smtp"
	"go.uber.org/goleak"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/signature"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// smtpSession sends "recipient\nmessage" to mails for each message.
type smtpSession struct {
	to    string
	mails chan string
}

func (*smtpSession) Mail(string, *smtp.MailOptions) error        { return nil }
func (m *smtpSession) Rcpt(to string, _ *smtp.RcptOptions) error { m.to = to; return nil }
func (*smtpSession) Reset()                                      {}
func (*smtpSession) Logout() error                               { return nil }

func (m *smtpSession) Data(r io.Reader) error {
	m.mails <- m.to + "\n" + string(Must(io.ReadAll(r)))
	return nil
}

func TestOrdersAreDeliveredAndMembersAreMailed(t *testing.T) {
	listen := func() net.Listener { return Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")) }
	mails, smtpListener, httpListener := make(chan string, 9), listen(), listen()
	mailServer := CloseOnCleanup(t, smtp.NewServer(smtp.BackendFunc(func(*smtp.Conn) (smtp.Session, error) { return &smtpSession{mails: mails}, nil })))
	go func() { _ = mailServer.Serve(smtpListener) }()

	requests, bodies := make(chan http.Header, 9), make(chan []byte, 9)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- r.Header
		bodies <- Must(io.ReadAll(r.Body))
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer receiver.Close()

	ctx, stop := context.WithCancel(t.Context())
	serveResult := make(chan error)
	go func() {
		serveResult <- serve(ctx, httpListener, settings{
			path: filepath.Join(t.TempDir(), "shop.db"), smtpAddress: smtpListener.Addr().String(),
			sender: httpsender.Config{AllowNetworks: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}},
			policy: hookretry.Policy{Schedule: hookretry.Schedule{0}, DisableAfter: 1},
		})
	}()
	post := func(path, body string, expectedStatus int) []byte {
		req := Must(http.NewRequestWithContext(ctx, http.MethodPost, "http://"+httpListener.Addr().String()+path, strings.NewReader(body)))
		req.Header.Set("Content-Type", "application/json")
		response, err := receiver.Client().Do(req)
		RequireNoError(t, err)
		defer func() { RequireNoError(t, response.Body.Close()) }()
		RequireEqual(t, "the status of "+body, response.StatusCode, expectedStatus)
		return Must(io.ReadAll(response.Body))
	}

	var endpoint struct{ ID, Secret string }
	post("/acme/members", `{"email": "ops@example.com"}`, 200)
	post("/acme/webhooks/endpoints", `{"url": "ftp://127.0.0.1"}`, 422)
	RequireNoError(t, json.Unmarshal(post("/acme/webhooks/endpoints", `{"url": "`+receiver.URL+`"}`, 201), &endpoint))
	post("/%01/orders", `{"item": "rolled back with its event"}`, 400)
	post("/acme/orders", `{"item": "kettle"}`, 200)

	body := <-bodies
	RequireNoError(t, signature.Verifier{Secrets: []string{endpoint.Secret}}.Verify(<-requests, body))
	RequireEqual(t, "the data in "+string(body), strings.HasSuffix(string(body), `"data":{"id":1,"item":"kettle"}}`), true)
	mail := <-mails
	RequireEqual(t, "the mail "+mail, strings.HasPrefix(mail, "ops@example.com\n") && strings.Contains(mail, endpoint.ID), true)
	stop()
	RequireNoError(t, <-serveResult)
	RequireEqual(t, "more mails and requests", len(mails)+len(requests), 0)
}
