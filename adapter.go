package hookretry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/hookretry/hookretry/internal/attributes"
	"github.com/hookretry/hookretry/internal/dispatch"
	"github.com/hookretry/hookretry/internal/dispatch/scheduler"
	"github.com/hookretry/hookretry/internal/headerlog"
	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/internal/redact"
	"github.com/hookretry/hookretry/internal/settings"
	"github.com/hookretry/hookretry/internal/validate"
	"github.com/hookretry/hookretry/store"
)

// Sender makes one attempt. It is called from many goroutines at once, and must return soon after
// its context ends.
//
// A status from 200 to 299 with a nil error is a success. Any other status or error is the
// receiver's failure, except an error from [LocalFault] and a panic, which are local errors.
type Sender interface {
	Send(ctx context.Context, req Request) (Response, error)
}

// SenderFunc is a function that is a Sender.
type SenderFunc func(ctx context.Context, req Request) (Response, error)

// Send calls f.
func (f SenderFunc) Send(ctx context.Context, req Request) (Response, error) { return f(ctx, req) }

// Request is one attempt to make. Its slices and maps are the Sender's own. It prints, logs and
// marshals without its secrets, its body, and all of its URL but the origin.
type Request struct {
	DeliveryID string // the same for every attempt of a delivery; its ImportedID if it has one
	EventID    string
	EventType  string
	EndpointID string
	Tenant     string
	URL        string
	Body       []byte
	// ContentType is the event's. If it is empty, httpsender sends application/json.
	ContentType string
	Attempt     int // from 1
	// Metadata is the endpoint's, and EventMetadata the event's.
	Metadata, EventMetadata map[string]string
	// TraceContext is what Observer.CaptureTraceContext returned when the event was published.
	TraceContext string
	Headers      map[string]Secret
	// Secrets sign the request: none for an unsigned endpoint, and during a rotation the new one
	// and then the old.
	Secrets []Secret
	Scheme  Scheme
	Timeout time.Duration
}

// requestFields is Request without its methods.
type requestFields Request

func (r Request) redactFields() requestFields {
	r.URL = redact.Origin(r.URL)
	r.Body = nil
	return requestFields(r)
}

// Format implements fmt.Formatter.
func (r Request) Format(f fmt.State, verb rune) {
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), r.redactFields())
}

// MarshalJSON implements json.Marshaler.
func (r Request) MarshalJSON() ([]byte, error) { return json.Marshal(r.redactFields()) }

// Response is what a receiver returned.
type Response struct {
	StatusCode int
	// Body is truncated to 4,096 bytes for the attempt log.
	Body []byte
	// Headers, such as an http.Header, are logged if the attempt failed: see Attempt.ResponseHeaders.
	Headers map[string][]string
	// RetryAfter is how long the receiver asked the sender to wait. See Policy.MaxRetryAfter.
	RetryAfter time.Duration
}

const (
	defaultMaxInFlight = 128
	leaseMargin        = 15 * time.Second
	maxResponseBytes   = 4096
	maxErrorBytes      = 1024
	maxKindBytes       = 64
)

// endpointAdapter implements dispatch.Rules with one endpoint's policy and settings. It is immutable.
type endpointAdapter struct {
	sender     Sender
	id, tenant string
	policy     Policy
	limits     dispatch.Limits
	// settings has the fields that could be read, even with decodeErr.
	settings  *settings.Settings
	decodeErr error
	policyErr error
}

// loadAdapter returns the adapter of an endpoint as it is stored.
func (e *Engine) loadAdapter(row *store.Endpoint) *endpointAdapter {
	return e.adapters.GetOrBuild(row, func() *endpointAdapter {
		adapter := &endpointAdapter{sender: e.config.Sender, id: row.ID, tenant: row.Tenant}
		var err error
		adapter.settings, err = e.codec.Decode(row.ID, row.Settings.Reveal())
		if err != nil {
			adapter.decodeErr = fmt.Errorf("hookretry: endpoint %q cannot be read: %w", row.ID, err)
		}
		var known bool
		adapter.policy, known = e.findPolicy(row.Policy)
		if !known {
			adapter.policyErr = fmt.Errorf("endpoint %q has the policy %q, which is not in Config.Policies", row.ID, row.Policy)
		}
		adapter.limits = dispatch.Limits{
			MaxInFlight: cmp.Or(adapter.settings.MaxInFlight, defaultMaxInFlight), Burst: maxMaxInFlight,
			Timeout: adapter.policy.Timeout, Lease: cmp.Or(e.config.Lease, adapter.policy.Timeout+leaseMargin),
		}
		if rate := adapter.settings.RateLimit; rate.PerSecond > 0 {
			adapter.limits.StartInterval = time.Duration(math.Ceil(1e6/rate.PerSecond)) * time.Microsecond
			adapter.limits.Burst = max(rate.Burst, 1)
		}
		return adapter
	})
}

func (a *endpointAdapter) Limits() *dispatch.Limits { return &a.limits }

// loadResumedState returns the state of delivery for an attempt that starts at start. A resume writes to
// no delivery, so its pause is excluded here. The process that resumed may have had a later clock.
func loadResumedState(endpoint *store.Endpoint, delivery *store.Delivery, start time.Time) DeliveryState {
	state := loadDeliveryState(&delivery.State)
	if resumedAt := endpoint.Dispatch.LastResume.At; !resumedAt.IsZero() {
		ResumeDelivery(&state, microtime.PickEarliest(resumedAt, start))
	}
	return state
}

func (a *endpointAdapter) Start(endpoint *store.Endpoint, delivery *store.Delivery, now time.Time) (store.Stake, bool) {
	stake, ok := a.policy.Start((*EndpointState)(&endpoint.State), loadResumedState(endpoint, delivery, now), now)
	return store.Stake(stake), ok
}

func (a *endpointAdapter) CancelStart(endpoint *store.EndpointState, stake store.Stake) {
	CancelStart((*EndpointState)(endpoint), Stake(stake))
}

func (a *endpointAdapter) Finish(endpoint *store.Endpoint, delivery *store.Delivery, attempt *dispatch.Attempt, now time.Time) (action, cause string) {
	state := loadResumedState(endpoint, delivery, attempt.Claim.Start)
	sent := &attempt.Result
	result := Result{Start: sent.Start, End: sent.End, Response: Response{StatusCode: sent.StatusCode, RetryAfter: sent.RetryAfter}}
	result.DeliveryID = formatIDForJitter(&a.policy, delivery.Key)
	change := a.policy.applyResult((*EndpointState)(&endpoint.State), &state, Stake(attempt.Claim.Stake), result, ErrorKind(sent.Kind))
	delivery.State = storeDeliveryState(&state)
	if outcome := ErrorKind(sent.Kind).Outcome(); outcome != OutcomeInterrupted {
		recordActivity(&endpoint.Dispatch.Activity, outcome, sent.End)
	}
	return recordChange(endpoint, change, now)
}

func (a *endpointAdapter) Drop(endpoint store.EndpointState, delivery *store.DeliveryState) {
	state := loadDeliveryState(delivery)
	Drop(EndpointState(endpoint), &state)
	*delivery = storeDeliveryState(&state)
}

func (a *endpointAdapter) Send(ctx context.Context, attempt *dispatch.Attempt) dispatch.Result {
	event, err := attributes.Decode(attempt.EventAttributes)
	err = cmp.Or(a.policyErr, a.decodeErr, err)
	if err != nil {
		return a.Interrupt(attempt, err)
	}
	response, err := a.sender.Send(ctx, Request{
		DeliveryID: cmp.Or(attempt.Delivery.ImportedID, ids.FormatDelivery(attempt.Delivery.Key)), EventID: attempt.EventID, EventType: attempt.EventType,
		EndpointID: a.id, Tenant: a.tenant, URL: a.settings.Private.URL, Body: attempt.Body,
		ContentType: event.ContentType, EventMetadata: event.Metadata, TraceContext: event.TraceContext,
		Attempt: attempt.Delivery.State.Attempts + 1, Metadata: maps.Clone(a.settings.Metadata),
		Headers: convertMap[Secret](a.settings.Private.Headers), Secrets: a.listSecrets(attempt.Claim.Start),
		Scheme: Scheme(a.settings.Scheme), Timeout: a.policy.Timeout,
	})
	if err != nil {
		return a.buildResult(attempt, Result{Err: classifyCancellation(ctx, err)})
	}
	return a.buildResult(attempt, Result{Response: response})
}

func (a *endpointAdapter) Interrupt(attempt *dispatch.Attempt, cause error) dispatch.Result {
	kind := KindLocal
	if errors.Is(cause, dispatch.ErrSenderPanicked) {
		kind = KindPanic
	} else if errors.Is(cause, dispatch.ErrClaimLost) {
		kind = KindLost
	}
	return a.buildResult(attempt, Result{Err: &SendError{kind, cause}})
}

// listSecrets returns the secrets that sign at now, newest first.
func (a *endpointAdapter) listSecrets(now time.Time) []Secret {
	if a.settings.Private.Secret == "" {
		return nil
	}
	secrets := []Secret{Secret(a.settings.Private.Secret)}
	for _, previous := range a.settings.Private.ListUnexpiredSecrets(now) {
		secrets = append(secrets, Secret(previous.Secret))
	}
	return secrets
}

// classifyCancellation replaces an error that the Sender returned after the engine canceled ctx.
func classifyCancellation(ctx context.Context, err error) error {
	switch cause := context.Cause(ctx); {
	case cause == nil || classifyError(err) == KindLocal:
		return err
	case errors.Is(cause, ErrTimeout):
		return ErrTimeout
	}
	return &SendError{KindShutdown, errors.New("the engine stopped before a response arrived")}
}

// buildResult keeps what the rules and the log need of result.
func (a *endpointAdapter) buildResult(attempt *dispatch.Attempt, result Result) dispatch.Result {
	kind := result.Kind()
	built := dispatch.Result{
		Kind: string(kind), StatusCode: result.Response.StatusCode, RetryAfter: result.Response.RetryAfter,
		Log: a.buildLogText(result, kind),
	}
	built.Log.Omit = !shouldLogAttempt(kind, attempt.Delivery.State.Interruptions)
	if kind == KindTimeout {
		built.Ending = scheduler.TimedOut
	} else if kind.Outcome() == OutcomeInterrupted {
		built.Ending = scheduler.Interrupted
	}
	return built
}

func (a *endpointAdapter) buildLogText(result Result, kind ErrorKind) dispatch.LogText {
	log := dispatch.LogText{Kind: string(kind)}
	if !kind.isPredefined() { // A reader derives Attempt.Outcome from a predefined kind, so that stays whole.
		log.Kind = a.sanitizeText(log.Kind, maxKindBytes)
	}
	switch {
	case result.Err == ErrTimeout: //nolint:errorlint // A wrapped ErrTimeout has text of its own.
		log.Error = fmt.Sprintf("no response within Policy.Timeout (%v)", a.policy.Timeout)
	case result.Err != nil:
		log.Error = a.sanitizeText(result.Err.Error(), maxErrorBytes)
	case result.Response.StatusCode == 0:
		log.Error = "the Sender returned neither a status nor an error"
	}
	if body := result.Response.Body; len(body) > 0 {
		// A receiver may echo the request. The longer prefix keeps a secret at the boundary whole.
		text := a.redactSecrets(string(body[:min(len(body), maxResponseBytes+validate.MaxMapBytes)]))
		log.Response = []byte(text[:min(len(text), maxResponseBytes)])
	}
	if headers := result.Response.Headers; len(headers) > 0 && kind.Outcome() == OutcomeFailed {
		log.ResponseHeaders = headerlog.Encode(headers, a.sanitizeText)
	}
	return log
}

func (a *endpointAdapter) sanitizeText(text string, maxBytes int) string {
	return redact.Cut(redact.EscapeControlCharacters(redact.Cut(a.redactSecrets(text), maxBytes)), maxBytes)
}

func (a *endpointAdapter) redactSecrets(text string) string {
	private := &a.settings.Private
	secrets := []string{private.Secret}
	for _, previous := range private.PreviousSecrets {
		secrets = append(secrets, previous.Secret)
	}
	for _, value := range private.Headers {
		secrets = append(secrets, value)
	}
	return redact.Scrub(text, private.URL, secrets)
}

// recordChange keeps the time and the cause of change in the endpoint's row, and returns its audit entry.
func recordChange(endpoint *store.Endpoint, change Change, now time.Time) (action, cause string) {
	transition := store.Transition{At: now, Cause: string(change.Cause)}
	switch change.Action {
	case ActionDisabled:
		endpoint.Dispatch.LastDisable = transition
		endpoint.Dispatch.LastDisableEpoch = endpoint.State.Epoch
	case ActionPaused:
		endpoint.Dispatch.LastPause = transition
	case ActionResumed:
		endpoint.Dispatch.LastResume = transition
	}
	return string(change.Action), string(change.Cause)
}

// recordActivity counts an attempt that succeeded or failed in the hour of at.
func recordActivity(activity *store.Activity, outcome Outcome, at time.Time) {
	const secondsPerHour = 3600
	latest := microtime.PickLatest(activity.LastSuccessAt, activity.LastFailureAt)
	hoursBefore := latest.Unix()/secondsPerHour - at.Unix()/secondsPerHour
	if hoursBefore < 0 {
		shift := min(-hoursBefore, store.ActivityHours)
		for _, counts := range [...][]uint32{activity.Succeeded[:], activity.Failed[:]} {
			copy(counts[shift:], counts)
			clear(counts[:shift])
		}
		hoursBefore = 0
	}
	counts := &activity.Failed
	if outcome == OutcomeSucceeded {
		counts = &activity.Succeeded
		activity.LastSuccessAt = microtime.PickLatest(activity.LastSuccessAt, at)
	} else {
		activity.LastFailureAt = microtime.PickLatest(activity.LastFailureAt, at)
	}
	if hoursBefore < store.ActivityHours {
		counts[hoursBefore]++
	}
}

func loadDeliveryState(s *store.DeliveryState) DeliveryState {
	return DeliveryState{Status(s.Status), Reason(s.Reason), s.Epoch, s.Attempts, s.Step, s.Due, s.Resume, s.Interruptions, s.Crashes, s.Once, s.ScheduleStart}
}

func storeDeliveryState(s *DeliveryState) store.DeliveryState {
	return store.DeliveryState{
		Status: store.Status(s.Status), Reason: store.Reason(s.Reason), Epoch: s.Epoch, Attempts: s.Attempts, Step: s.Step,
		Due: s.Due, Resume: s.Resume, Interruptions: s.Interruptions, Crashes: s.Crashes, Once: s.Once, ScheduleStart: s.ScheduleStart,
	}
}
