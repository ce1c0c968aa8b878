package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/hookretry/hookretry"
)

const (
	defaultTestWait = 15 * time.Second
	maxTestWait     = time.Minute
)

func (c *call) listDeliveries(ctx context.Context) error {
	limit, limitErr := c.parseLimit()
	since, sinceErr := c.parseTime("since")
	until, untilErr := c.parseTime("until")
	if err := cmp.Or(limitErr, sinceErr, untilErr, checkTimeRange(since, until)); err != nil {
		return err
	}
	page, err := c.api.ListDeliveries(ctx, hookretry.DeliveryFilter{
		EndpointID: c.query.Get("endpoint_id"), EventID: c.query.Get("event_id"), EventType: c.query.Get("event_type"),
		Status: hookretry.Status(c.query.Get("status")), Since: since, Until: until, Cursor: c.query.Get("cursor"), Limit: limit,
	})
	if err != nil {
		return err
	}
	return writeJSON(c, http.StatusOK, newPageResponse(page, newDeliveryResponse))
}

func (c *call) getDelivery(ctx context.Context) error {
	delivery, err := c.api.Delivery(ctx, c.getDeliveryID())
	if err != nil {
		return err
	}
	return writeJSON(c, http.StatusOK, newDeliveryResponse(delivery))
}

func (c *call) listAttempts(ctx context.Context) error {
	attempts, err := c.api.Attempts(ctx, c.getDeliveryID())
	if err != nil {
		return err
	}
	return writeJSON(c, http.StatusOK, pageResponse[attemptResponse]{Items: convertItems(attempts, newAttemptResponse)})
}

// getPayload reads an event through a delivery, so that an event that was addressed to no endpoint stays private.
func (c *call) getPayload(ctx context.Context) error {
	delivery, err := c.api.Delivery(ctx, c.getDeliveryID())
	if err != nil {
		return err
	}
	event, err := c.api.Event(ctx, delivery.EventID)
	if err != nil {
		return err
	}
	return writeJSON(c, http.StatusOK, newPayloadResponse(event.Event))
}

func (c *call) sendTest(ctx context.Context) error {
	waitSeconds := int64(defaultTestWait / time.Second)
	if err := c.decodeBody(bindField("wait_seconds", "an integer", &waitSeconds)); err != nil {
		return err
	}
	wait, err := convertSeconds("wait_seconds", waitSeconds, maxTestWait)
	if err != nil {
		return err
	}
	pending, err := c.api.SendTest(ctx, c.getEndpointID(), hookretry.Event{})
	if err != nil {
		return err
	}
	waitCtx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	finished, err := c.api.WaitForDelivery(waitCtx, pending.ID)
	switch {
	case err != nil && waitCtx.Err() != nil:
		return writeJSON(c, http.StatusAccepted, testResponse{Delivery: newDeliveryResponse(pending), Attempts: []attemptResponse{}})
	case err != nil:
		return err
	}
	attempts, err := c.api.Attempts(ctx, finished.ID)
	if err != nil {
		return err
	}
	return writeJSON(c, http.StatusOK, testResponse{Delivery: newDeliveryResponse(finished), Attempts: convertItems(attempts, newAttemptResponse)})
}

func cancelDelivery(api hookretry.API, ctx context.Context, deliveryID string) error { //nolint:revive // It has the signature of a method expression.
	err := api.CancelDelivery(ctx, deliveryID)
	if errors.Is(err, hookretry.ErrConflict) && !errors.Is(err, hookretry.ErrInFlight) {
		return newProblem(http.StatusConflict, "delivery_finished", "the delivery has already succeeded or failed")
	}
	return err
}

// newDeliveryAction returns a route's function that calls action, and responds with the delivery.
func newDeliveryAction(action func(hookretry.API, context.Context, string) error) func(*call, context.Context) error {
	return func(c *call, ctx context.Context) error {
		if err := c.decodeBody(); err != nil {
			return err
		}
		if err := action(c.api, ctx, c.getDeliveryID()); err != nil {
			return err
		}
		return c.getDelivery(ctx)
	}
}

// newReplayAction returns a route's function that calls replay at the engine's default rate. It requires
// since, so that an empty request does not resend an endpoint's whole history.
func newReplayAction(replay func(hookretry.API, context.Context, string, hookretry.Replay) (int, error)) func(*call, context.Context) error {
	return func(c *call, ctx context.Context) error {
		var since *time.Time
		var until time.Time
		if err := c.decodeBody(bindField("since", timeDescription, &since), bindField("until", timeDescription, &until)); err != nil {
			return err
		}
		if since == nil {
			return newFieldProblem("since", "is required")
		}
		if err := checkTimeRange(*since, until); err != nil {
			return err
		}
		count, err := replay(c.api, ctx, c.getEndpointID(), hookretry.Replay{Since: *since, Until: until})
		if err != nil {
			return err
		}
		return writeJSON(c, http.StatusOK, replayResponse{Count: count})
	}
}
