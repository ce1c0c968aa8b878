// Ownqueue is a sender with its own tables and its own loop. It uses only hookretry's pure state
// transitions.
//
// The transitions have one storage requirement: each transition of an endpoint or of its deliveries
// runs under that endpoint's lock, and commits atomically. SQLite's write lock provides that here. On
// PostgreSQL, begin with SELECT ... FOR NO KEY UPDATE on the endpoint, and then read the delivery.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"time"

	_ "modernc.org/sqlite"

	"github.com/hookretry/hookretry"
)

const schema = `
CREATE TABLE endpoints (id TEXT PRIMARY KEY, state TEXT NOT NULL);
CREATE TABLE deliveries (id TEXT PRIMARY KEY, endpoint TEXT NOT NULL, state TEXT NOT NULL, wake INTEGER);
CREATE TABLE audit (endpoint TEXT NOT NULL, action TEXT NOT NULL);
INSERT INTO endpoints VALUES ('shop', '{}');`

// delivery is the stored record: the DeliveryState, and the claim of an attempt in flight.
type delivery struct {
	State hookretry.DeliveryState
	Claim *claim
	// ClaimCount only increases, so it is a fencing token: a result is stored only if it is unchanged.
	ClaimCount int
	// Blocked reports that it has no wake time until its endpoint's state changes.
	Blocked bool
}

type claim struct {
	Stake          hookretry.Stake
	Start, Expires time.Time
	// RequestBegun is committed just before the request, so that a crash before it costs nothing.
	RequestBegun bool
}

type queue struct {
	db     *sql.DB
	policy hookretry.Policy
}

// applyTransition runs f under the endpoint's lock, and commits its changes.
func (q queue) applyTransition(ctx context.Context, endpoint, id string, f func(*hookretry.EndpointState, *delivery) hookretry.Change) error {
	tx, err := q.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	var ep hookretry.EndpointState
	var d delivery
	var epJSON, dJSON []byte
	const selectStates = `SELECT state, coalesce((SELECT state FROM deliveries WHERE id = ?), '{}') FROM endpoints WHERE id = ?`
	if err := tx.QueryRowContext(ctx, selectStates, id, endpoint).Scan(&epJSON, &dJSON); err != nil {
		return err
	}
	if err := errors.Join(json.Unmarshal(epJSON, &ep), json.Unmarshal(dJSON, &d)); err != nil {
		return err
	}

	previous := ep
	change := f(&ep, &d)

	wake := sql.NullInt64{Int64: d.State.Due.UnixMicro(), Valid: d.State.Status == hookretry.StatusPending && !d.Blocked}
	if d.Claim != nil {
		wake.Int64 = d.Claim.Expires.UnixMicro()
	}
	epJSON, epErr := json.Marshal(ep)
	dJSON, dErr := json.Marshal(d)
	_, err = tx.ExecContext(ctx, `UPDATE endpoints SET state = ?2 WHERE id = ?1;
		UPDATE deliveries SET wake = 0 WHERE ?8 AND endpoint = ?1 AND CAST(state AS TEXT) ->> 'Blocked';
		REPLACE INTO deliveries SELECT ?3, ?1, ?4, ?5 WHERE ?6 <> '';
		INSERT INTO audit SELECT ?1, ?7 WHERE ?7 <> ''`, endpoint, epJSON, id, dJSON, wake, string(d.State.Status), string(change.Action), ep != previous)
	if err = errors.Join(epErr, dErr, err); err != nil {
		return err
	}
	return tx.Commit()
}

func (q queue) publish(ctx context.Context, endpoint, id string, now time.Time) error {
	return q.applyTransition(ctx, endpoint, id, func(ep *hookretry.EndpointState, d *delivery) hookretry.Change {
		if d.State.Status == "" {
			d.State, _ = q.policy.NewDelivery(*ep, id, now) // A disabled endpoint gets no delivery.
		}
		return hookretry.Change{}
	})
}

// claimDelivery expires a claim, drops the delivery or claims an attempt. Its result has no Claim
// unless it claimed one. Concurrent calls are safe.
func (q queue) claimDelivery(ctx context.Context, endpoint, id string, now time.Time) (claimed delivery, err error) {
	err = q.applyTransition(ctx, endpoint, id, func(ep *hookretry.EndpointState, d *delivery) (change hookretry.Change) {
		d.Blocked = false
		switch c := d.Claim; {
		case c != nil && now.Before(c.Expires):
			return change
		case c != nil && c.RequestBegun: // Its worker has crashed, and the receiver may have the request.
			d.Claim = nil
			lost := &hookretry.SendError{Kind: hookretry.KindLost}
			return q.policy.Finish(ep, &d.State, c.Stake, hookretry.Result{DeliveryID: id, Start: c.Start, End: now, Err: lost})
		case c != nil:
			d.Claim = nil
			hookretry.CancelStart(ep, c.Stake)
			fmt.Printf("%s: start undone after a crash\n", id)
		}
		if stake, ok := q.policy.Start(ep, d.State, now); ok {
			d.Claim, d.ClaimCount = &claim{Stake: stake, Start: now, Expires: now.Add(2 * q.policy.Timeout)}, d.ClaimCount+1
			claimed = *d
			return change
		}
		switch refusal := q.policy.CheckStart(*ep, d.State, now); refusal {
		case hookretry.RefusalDropped:
			hookretry.Drop(*ep, &d.State)
			fmt.Printf("%s: dropped\n", id)
		case hookretry.RefusalAtStake, hookretry.RefusalPaused: // It is due, so polling it would spin.
			d.Blocked = true
			fmt.Printf("%s: blocked (%s)\n", id, refusal)
		case hookretry.RefusalNotDue, hookretry.RefusalFinished:
		}
		return change
	})
	return claimed, err
}

// processDelivery makes one attempt, if it can claim one.
func (q queue) processDelivery(ctx context.Context, endpoint, id string, now func() time.Time, sender hookretry.Sender) error {
	claimed, err := q.claimDelivery(ctx, endpoint, id, now())
	if err != nil || claimed.Claim == nil {
		return err
	}
	holdsClaim := func(d *delivery) bool { return d.Claim != nil && d.ClaimCount == claimed.ClaimCount } // If not, it was taken over.
	err = q.applyTransition(ctx, endpoint, id, func(_ *hookretry.EndpointState, d *delivery) (change hookretry.Change) {
		if holdsClaim(d) {
			d.Claim.RequestBegun, claimed.Claim.RequestBegun = true, true
		}
		return change
	})
	if err != nil || !claimed.Claim.RequestBegun {
		return err
	}

	// The request is made with no lock held.
	attemptCtx, cancel := context.WithTimeoutCause(ctx, q.policy.Timeout, hookretry.ErrTimeout)
	defer cancel()
	result := hookretry.Result{DeliveryID: id, Start: claimed.Claim.Start}
	result.Response, result.Err = sender.Send(attemptCtx, hookretry.Request{DeliveryID: id, Attempt: claimed.State.Attempts + 1})
	result.End = now()

	return q.applyTransition(ctx, endpoint, id, func(ep *hookretry.EndpointState, d *delivery) (change hookretry.Change) {
		if holdsClaim(d) {
			d.Claim, change = nil, q.policy.Finish(ep, &d.State, claimed.Claim.Stake, result)
			fmt.Printf("%s: attempt %d, now %s, streak %d\n", id, d.State.Attempts, d.State.Status, ep.Streak)
		}
		return change
	})
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	db, err := sql.Open("sqlite", ":memory:?_txlock=immediate")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	db.SetMaxOpenConns(1)
	q := queue{db, hookretry.Policy{Schedule: hookretry.Schedule{0, time.Minute}, DisableAfter: 2}.WithDefaults()}
	start := time.Now()
	now := start
	_, err = db.ExecContext(ctx, schema)
	if err = errors.Join(err, q.policy.Validate(), q.publish(ctx, "shop", "d1", now), q.publish(ctx, "shop", "d2", now), q.publish(ctx, "shop", "d3", now)); err != nil {
		return err
	}
	failingSender := hookretry.SenderFunc(func(context.Context, hookretry.Request) (hookretry.Response, error) {
		return hookretry.Response{StatusCode: 503}, nil
	})
	for crashed := false; ; {
		var endpoint, id string
		var wake int64
		err := db.QueryRowContext(ctx, `SELECT endpoint, id, wake FROM deliveries WHERE wake IS NOT NULL ORDER BY wake, id`).Scan(&endpoint, &id, &wake)
		if errors.Is(err, sql.ErrNoRows) {
			break
		}
		now = time.UnixMicro(max(wake, now.UnixMicro())) // A real loop sleeps until then.
		if id == "d2" && !crashed && now.Sub(start) >= time.Minute {
			// A worker crashes after it has claimed the attempt that could disable the endpoint.
			if _, err := q.claimDelivery(ctx, endpoint, id, now); err != nil {
				return err
			}
			crashed = true
			continue
		}
		if err = errors.Join(err, q.processDelivery(ctx, endpoint, id, func() time.Time { return now }, failingSender)); err != nil {
			return err
		}
	}
	var action string
	if err := db.QueryRowContext(ctx, `SELECT group_concat(action) FROM audit`).Scan(&action); err != nil {
		return err
	}
	fmt.Println("audit log:", action)
	return nil
}
