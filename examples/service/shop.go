package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/mail"
	"net/url"
	"time"

	_ "modernc.org/sqlite" // the driver

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpapi"
	"github.com/hookretry/hookretry/httpsender"
	"github.com/hookretry/hookretry/store/sqlitedb"
)

type settings struct {
	path, smtpAddress string
	sender            httpsender.Config
	policy            hookretry.Policy
}

type shop struct {
	settings
	db       *sql.DB
	webhooks *sqlitedb.Store
	sender   *httpsender.Sender
	engine   *hookretry.Engine
}

// serve runs the engine and the HTTP server until ctx is cancelled.
func serve(ctx context.Context, listener net.Listener, cfg settings) (err error) {
	s := &shop{settings: cfg}
	if s.db, err = sql.Open("sqlite", "file:"+url.PathEscape(cfg.path)+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_txlock=immediate"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.db.Close()) }()
	if s.webhooks, err = sqlitedb.New(ctx, sqlitedb.Config{DB: s.db}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.webhooks.Close()) }()
	if _, err = s.db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, tenant TEXT, item TEXT CHECK (item <> ''));
		CREATE TABLE IF NOT EXISTS members (tenant TEXT, email TEXT, PRIMARY KEY (tenant, email))`); err != nil {
		return err
	}
	if s.sender, err = httpsender.New(cfg.sender); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.sender.Close()) }()
	if s.engine, err = hookretry.New(hookretry.Config{Store: s.webhooks, Sender: s.sender, Policy: cfg.policy, OnAudit: s.mailMembers}); err != nil {
		return err
	}

	settingsAPI, err := httpapi.New(httpapi.Config{Engine: s.engine, Tenant: getTenant, Prefix: "/{tenant}/webhooks", CheckURL: s.sender.CheckURL})
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/{tenant}/webhooks/", settingsAPI)
	mux.Handle("POST /{tenant}/members", newJSONHandler(s.addMember))
	mux.Handle("POST /{tenant}/orders", newJSONHandler(s.addOrder))
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	serveResult := make(chan error, 1)
	go func() {
		serveResult <- server.Serve(listener)
		stop()
	}()
	// An order that arrives after Run has returned is still stored, and its event is sent after a restart.
	err = errors.Join(s.engine.Run(ctx), server.Shutdown(context.WithoutCancel(ctx)))
	if serveErr := <-serveResult; !errors.Is(serveErr, http.ErrServerClosed) {
		return errors.Join(err, serveErr)
	}
	return err
}

// getTenant trusts the path. A real service checks here that the session's user may manage that tenant.
func getTenant(r *http.Request) (string, error) { return r.PathValue("tenant"), nil }

type member struct {
	Email string `json:"email"`
}

func (s *shop) addMember(ctx context.Context, tenant string, m member) (member, error) {
	address, err := mail.ParseAddress(m.Email)
	if err != nil {
		return m, &hookretry.InvalidError{Field: "email", Problem: "is invalid: " + err.Error()}
	}
	_, err = s.db.ExecContext(ctx, `REPLACE INTO members VALUES (?, ?)`, tenant, address.Address)
	return member{address.Address}, err
}

type order struct {
	ID   int64  `json:"id"`
	Item string `json:"item"`
}

func (s *shop) addOrder(ctx context.Context, tenant string, o order) (order, error) {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return o, err
	}
	defer func() { _ = tx.Rollback() }()
	if err := tx.QueryRowContext(ctx, `INSERT INTO orders (tenant, item) VALUES (?, ?) RETURNING id`, tenant, o.Item).Scan(&o.ID); err != nil {
		return o, err
	}
	event, err := s.engine.Envelope(hookretry.Event{ID: fmt.Sprint("order-", o.ID), Tenant: tenant, Type: "order.created"}, time.Now(), o)
	if err != nil {
		return o, err
	}
	if _, err := s.engine.WithTx(s.webhooks.Tx(tx)).Publish(ctx, event); err != nil {
		return o, err
	}
	return o, tx.Commit()
}

func newJSONHandler[In, Out any](f func(context.Context, string, In) (Out, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var in In
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 64<<10)).Decode(&in); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		switch out, err := f(r.Context(), r.PathValue("tenant"), in); {
		case errors.As(err, new(*hookretry.InvalidError)):
			http.Error(w, err.Error(), http.StatusBadRequest)
		case err != nil:
			slog.ErrorContext(r.Context(), "a request failed", "error", err)
			http.Error(w, "the request failed", http.StatusInternalServerError)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(out)
		}
	}
}
