//go:build unix

package httpsender_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
	. "github.com/hookretry/hookretry/internal/testkit"
)

var socketScale = flag.Int("socket-scale", 1, "multiplies the receiver count of TestTheApplicationKeepsHalfOfItsDescriptors")

const childVariable = "HTTPSENDER_TEST_CHILD"

// workload is the input of the child process.
type workload struct {
	URLs            []string
	Timeout         time.Duration
	ResolverAddress string
	Certificate     []byte
	ExpectedResult  string // a regular expression for each status, kind and error
}

// startUDPResolver resolves each name that starts with "receiver" to 127.0.0.1, and ignores other queries.
func startUDPResolver(t *testing.T) (address string) {
	conn := Must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	_ = conn.SetReadBuffer(4 << 20)
	var server sync.WaitGroup
	server.Go(func() {
		buffer := make([]byte, 1500)
		for {
			length, client, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			var message dnsmessage.Message
			if message.Unpack(buffer[:length]) != nil || !strings.HasPrefix(message.Questions[0].Name.String(), "receiver") {
				continue
			}
			message.Response = true
			message.Authoritative = true
			if question := message.Questions[0]; question.Type == dnsmessage.TypeA {
				header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
				message.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}}}
			}
			_, _ = conn.WriteTo(Must(message.Pack()), client)
		}
	})
	t.Cleanup(func() { _ = conn.Close(); server.Wait() })
	return conn.LocalAddr().String()
}

func TestTheApplicationKeepsHalfOfItsDescriptors(t *testing.T) {
	if os.Getenv(childVariable) != "" {
		runWorkload(t)
		return
	}
	http2Server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { w.WriteHeader(200 + r.ProtoMajor) }))
	http2Server.EnableHTTP2 = true
	http2Server.Config.ErrorLog = log.New(io.Discard, "", 0)
	http2Server.StartTLS()
	t.Cleanup(http2Server.Close)
	stalledURL := startTCPServer(t, func(conn *net.TCPConn) { _, _ = io.Copy(io.Discard, conn); _ = conn.Close() })
	const shortTimeout = 3 * time.Second // On a saturated CPU, evicted sockets can take over a second to close.
	for name, c := range map[string]struct {
		newURL         func(t *testing.T, index int) string
		timeout        time.Duration
		expectedResult string
	}{
		"HTTP1 receivers": {func(t *testing.T, _ int) string {
			return startServer(t, func(http.ResponseWriter, *http.Request) {})
		}, time.Minute, "200 "},
		"HTTP2 receivers": {func(_ *testing.T, index int) string {
			return fmt.Sprintf("https://receiver%d.invalid.:%s", index, Must(url.Parse(http2Server.URL)).Port())
		}, time.Minute, "202 "},
		"stalled TLS handshakes": {func(*testing.T, int) string { return strings.Replace(stalledURL, "http", "https", 1) }, shortTimeout, "0 timeout"},
		"stalled DNS queries": {func(_ *testing.T, index int) string {
			return fmt.Sprintf("http://silent%d.invalid.", index)
		}, shortTimeout, "for a control query|0 timeout"}, // On a saturated CPU, the timeout can precede the lookup.
	} {
		t.Run(name, func(t *testing.T) {
			if c.timeout == shortTimeout { // These cases mostly wait.
				t.Parallel()
			}
			input := workload{Timeout: c.timeout, ResolverAddress: startUDPResolver(t), Certificate: http2Server.Certificate().Raw, ExpectedResult: c.expectedResult}
			for index := range 600 * *socketScale {
				input.URLs = append(input.URLs, c.newURL(t, index))
			}
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestTheApplicationKeepsHalfOfItsDescriptors$")
			child.Env = append(os.Environ(), childVariable+"=1")
			child.Stdin = bytes.NewReader(Must(json.Marshal(input)))
			if output, err := child.CombinedOutput(); err != nil {
				t.Fatalf("the child process failed: %v\n%s", err, output)
			}
		})
	}
}

// runWorkload sends to each URL under an RLIMIT_NOFILE of 1,024, while the application holds all but
// one descriptor of its half and repeatedly opens the last one.
func runWorkload(t *testing.T) {
	const descriptorLimit = 1024
	var input workload
	RequireNoError(t, json.NewDecoder(os.Stdin).Decode(&input))
	RequireNoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: descriptorLimit, Max: descriptorLimit}))
	var files []*os.File
	defer runtime.KeepAlive(&files)
	for file, err := os.Open(os.DevNull); err == nil; file, err = os.Open(os.DevNull) {
		files = append(files, file)
	}
	for _, file := range files[:descriptorLimit/2+1] {
		RequireNoError(t, file.Close())
	}
	roots := x509.NewCertPool()
	roots.AddCert(Must(x509.ParseCertificate(input.Certificate)))
	sender := newSender(t, httpsender.Config{
		TLS: &tls.Config{RootCAs: roots, ServerName: "example.com"},
		Resolver: &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, input.ResolverAddress)
		}},
	})
	RequireEqual(t, "MaxConcurrency", sender.MaxConcurrency(), 253)

	targets := make(chan string, len(input.URLs))
	for _, target := range input.URLs {
		targets <- target
	}
	close(targets)
	expectedResult := regexp.MustCompile(input.ExpectedResult)
	var workers sync.WaitGroup
	for range sender.MaxConcurrency() {
		workers.Go(func() {
			for target := range targets {
				response, err := sender.Send(t.Context(), hookretry.Request{URL: target, Body: []byte("{}"), Timeout: input.Timeout})
				result := fmt.Sprint(response.StatusCode, " ", hookretry.Result{Response: response, Err: err}.Kind(), " ", err)
				if !expectedResult.MatchString(result) {
					t.Errorf("got %q for %s, expected %q", result, target, input.ExpectedResult)
					return
				}
			}
		})
	}
	done := make(chan struct{})
	go func() { workers.Wait(); close(done) }()
	defer workers.Wait()
	for ticks := time.Tick(200 * time.Microsecond); ; {
		select {
		case <-done:
			return
		case <-ticks:
			file, err := os.Open(os.DevNull)
			RequireNoError(t, err)
			RequireNoError(t, file.Close())
		}
	}
}
