// Service is a small shop that stores an order and publishes its event in one transaction, runs
// the engine beside its HTTP server, mounts the webhook settings API, mails the members when an endpoint is
// disabled, and stops cleanly. It has no authentication: a real service takes the tenant from its session.
//
//	go run ./examples/service -db shop.db -smtp 127.0.0.1:1025
//	curl -d '{"email": "ops@example.com"}' 127.0.0.1:8080/acme/members
//	curl --json '{"url": "https://example.com/hooks"}' 127.0.0.1:8080/acme/webhooks/endpoints
//	curl -d '{"item": "kettle"}' 127.0.0.1:8080/acme/orders
//	curl 127.0.0.1:8080/acme/webhooks/deliveries
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	path := flag.String("db", "shop.db", "the SQLite file")
	address := flag.String("listen", "127.0.0.1:8080", "the HTTP listen address")
	smtpAddress := flag.String("smtp", "127.0.0.1:1025", "the SMTP server address")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", *address)
	if err != nil {
		return err
	}
	return serve(ctx, listener, settings{path: *path, smtpAddress: *smtpAddress, sender: httpsender.Config{Brand: "Shop"}, policy: hookretry.DefaultPolicy()})
}
