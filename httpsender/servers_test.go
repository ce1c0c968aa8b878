package httpsender_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
)

// newServerCommand prepares program to run in a temporary directory that has key.pem and
// certificate.pem, and returns a client configuration that trusts them. If program is not installed it
// skips the test, or fails it when CI is set.
func newServerCommand(t *testing.T, program string, args ...string) (*exec.Cmd, *tls.Config) {
	if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	} else {
		RequireNoError(t, err)
	}
	directory, certificateSource := t.TempDir(), startTLSServer(t, nil, nil)
	for name, block := range map[string]*pem.Block{
		"certificate.pem": {Type: "CERTIFICATE", Bytes: certificateSource.Certificate().Raw},
		"key.pem":         {Type: "PRIVATE KEY", Bytes: Must(x509.MarshalPKCS8PrivateKey(certificateSource.TLS.Certificates[0].PrivateKey))},
	} {
		RequireNoError(t, os.WriteFile(filepath.Join(directory, name), pem.EncodeToMemory(block), 0o600))
	}
	command := exec.CommandContext(t.Context(), program, args...)
	command.Dir, command.Stderr = directory, t.Output()
	t.Cleanup(func() { _ = command.Wait() })
	return command, newTLSConfig(certificateSource)
}

// assertEcho expects the server at origin to receive a signed request with a browser's URL and a padded header.
func assertEcho(t *testing.T, sender *httpsender.Sender, origin, expectedProtocol string) {
	t.Helper()
	response, err := sender.Send(t.Context(), hookretry.Request{
		URL: origin + "/a%2Fb/ü?q=zürich {1}", Body: []byte(`{"text":"日本語"}`), DeliveryID: "d1",
		Secrets: []hookretry.Secret{"secret"}, Headers: map[string]hookretry.Secret{"X-Key": " key\t"},
	})
	RequireNoError(t, err)
	RequireEqual(t, "the echoed request", string(response.Body), expectedProtocol+" /a%2Fb/%C3%BC?q=z%C3%BCrich%20%7B1%7D key")
}

func TestDeliveryToNode(t *testing.T) {
	command, tlsConfig := newServerCommand(t, "node", Must(filepath.Abs("testdata/receiver.js")), "key.pem", "certificate.pem")
	Must(command.StdinPipe())
	output := Must(command.StdoutPipe())
	RequireNoError(t, command.Start())
	var ports struct{ HTTP1, HTTP2, TLS12, TLS12WithHTTP2 string }
	RequireNoError(t, json.NewDecoder(output).Decode(&ports))
	const plain, secure = "http://127.0.0.1:", "https://127.0.0.1:"
	sender := newSender(t, httpsender.Config{TLS: tlsConfig})

	for origin, protocol := range map[string]string{plain + ports.HTTP1: "HTTP/1.1", secure + ports.HTTP2: "HTTP/2.0"} {
		assertBurstIsDelivered(t, sender, origin+"/slow", "{}")
		assertEcho(t, sender, origin, protocol)
		RequireEqual(t, "a wrong secret", sendAndDescribe(t, sender, hookretry.Request{URL: origin, Secrets: []hookretry.Secret{"wrong"}}), "401 status")
	}
	RequireEqual(t, "an upgrade", sendAndDescribe(t, sender, hookretry.Request{URL: plain + ports.HTTP1 + "/upgrade"}), "101 status")
	for _, port := range []string{ports.TLS12, ports.TLS12, ports.TLS12WithHTTP2, ports.TLS12WithHTTP2} {
		response, err := sender.Send(t.Context(), hookretry.Request{URL: secure + port + "/renegotiate", Body: []byte("{}")})
		RequireNoError(t, err)
		RequireEqual(t, "the response after renegotiation", string(response.Body), "HTTP/1.1 /renegotiate undefined")
	}
}

func TestDeliveryToNginx(t *testing.T) {
	command, tlsConfig := newServerCommand(t, "nginx", "-p", ".", "-c", "nginx.conf", "-e", "stderr")
	httpPort, httpsPort := Must(pgtest.FreePort()), Must(pgtest.FreePort())
	configuration := strings.NewReplacer("HTTP_PORT", httpPort, "HTTPS_PORT", httpsPort).Replace(string(Must(os.ReadFile("testdata/nginx.conf"))))
	RequireNoError(t, os.WriteFile(filepath.Join(command.Dir, "nginx.conf"), []byte(configuration), 0o600))
	RequireNoError(t, command.Start())
	waitUntilListening(t, httpPort)
	waitUntilListening(t, httpsPort)
	sender := newSender(t, httpsender.Config{TLS: tlsConfig})

	for origin, protocol := range map[string]string{"http://127.0.0.1:" + httpPort: "HTTP/1.1", "https://127.0.0.1:" + httpsPort: "HTTP/2.0"} {
		assertBurstIsDelivered(t, sender, origin, "{}")
		for range 50 { // nginx ends each connection after 20 requests.
			assertEcho(t, sender, origin, protocol)
		}
		RequireEqual(t, "a body past the limit", sendAndDescribe(t, sender, hookretry.Request{URL: origin, Body: make([]byte, 1<<20)}), "413 status")
	}
	RequireEqual(t, "a closed connection", sendAndDescribe(t, sender, hookretry.Request{URL: "http://127.0.0.1:" + httpPort + "/close"}), "0 eof")
}

// waitUntilListening polls, because nginx has no signal for readiness.
func waitUntilListening(t *testing.T, port string) {
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", "127.0.0.1:"+port)
		if err == nil {
			RequireNoError(t, conn.Close())
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}
