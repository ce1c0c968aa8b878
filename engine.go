package hookretry

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	"github.com/benbjohnson/clock"
	"golang.org/x/sync/semaphore"

	"github.com/hookretry/hookretry/internal/attributes"
	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/dispatch"
	"github.com/hookretry/hookretry/internal/groupcommit"
	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/internal/maintenance"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/internal/settings"
	"github.com/hookretry/hookretry/internal/subscribers"
	"github.com/hookretry/hookretry/internal/validate"
	"github.com/hookretry/hookretry/store"
)

// Config is an engine's configuration. Only Store is required.
type Config struct {
	Store store.Store
	// Sender may be nil in a process that only publishes or inspects.
	Sender Sender
	// Clock is the real one if nil.
	Clock clock.Clock
	// Rand is for ids only, and is crypto/rand if nil.
	Rand io.Reader

	// Policy applies to every endpoint that names no other.
	Policy Policy
	// Policies are those that an endpoint can name in EndpointConfig.Policy.
	Policies map[string]Policy

	// Concurrency is the maximum number of attempts in flight in this engine, 1,024 if zero. A body counts
	// once for each Concurrency-th of 48 MiB, which is about 50 KiB by default. Even 1
	// gives no ordering: later deliveries overtake one that waits for its retry. If the Sender has a method
	// MaxConcurrency() int, as httpsender's does for its bound on sockets, that lowers it.
	Concurrency int
	// MaxBodyBytes is the largest event body that is accepted, 1 MiB if zero.
	MaxBodyBytes int
	// Lease is how long after its start another engine may take an attempt over. It must be longer
	// than every policy's timeout, and is 15 seconds more than the endpoint's if zero.
	Lease time.Duration
	// Grace is how long a stopping Run waits for attempts in flight, 5 seconds if zero.
	Grace time.Duration
	// Retention is the age at which Tick and Run prune an event. Its age counts from the latest of its
	// publish, its DeliverAfter and the finish of each of its deliveries. Zero keeps everything.
	Retention time.Duration
	// EncryptionKeys, of 32 bytes each, encrypt the URLs, secrets and headers of endpoints in the
	// store. The first is used when an endpoint is added or edited, and all are tried to read one.
	EncryptionKeys [][]byte

	// OnAudit gets each audit entry at least once, with backoff, until it returns nil. Tick and Run
	// call it outside any lock, one entry at a time. Its context ends after 5 minutes.
	OnAudit func(context.Context, AuditEntry) error
	// Observer is notified of each commit, for metrics and traces.
	Observer Observer
	// Logger gets the errors that Run retries after, and panics. It is slog.Default() if nil.
	Logger *slog.Logger
}

// Engine publishes events and delivers them. It is safe for concurrent use, and any number of
// engines can share a store. It starts no goroutine outside Tick and Run.
//
// Beside the methods below, it has all those of [API], for all tenants:
//
//   - to publish: [API.Publish], [API.PublishBatch], [API.WithTx], [API.Envelope], [API.SendTest];
//   - for endpoints: [API.AddEndpoint], [API.EditEndpoint], [API.RotateSecret], [API.Enable],
//     [API.Disable], [API.PauseEndpoint], [API.ResumeEndpoint], [API.DeleteEndpoint], [API.ListEndpoints];
//   - for history: [API.ListDeliveries], [API.Attempts], [API.ListEvents], [API.ListAudit],
//     [API.WaitForDelivery], [API.Stats], [API.Prune];
//   - to send again, or not at all: [API.Redeliver], [API.Recover], [API.Backfill], [API.CancelDelivery];
//   - to migrate from another sender: [API.ImportEndpoints], [API.ImportDeliveries].
type Engine struct {
	API
	stepperHandle

	config        Config // with its defaults filled in
	keys          ids.Source
	codec         settings.Codec
	adapters      settings.Cache[*endpointAdapter]
	subscribers   subscribers.Cache
	lockedRetries *semaphore.Weighted // see publishWhenUnlocked
	publishQueue  groupcommit.Queue[*publishCall]
	dispatch      *dispatch.Service
	maintenance   *maintenance.Runner
}

// stepperHandle lets package sim make the steps of Run one at a time, through no exported name.
type stepperHandle = dispatch.Handle

// API is the calls that publish, manage endpoints and read the history. An [Engine] has them for
// all tenants, and [Engine.Tenant] for one.
type API struct {
	engine *Engine
	tenant *string // nil for all tenants
}

// Tenant returns the API of one tenant. Another tenant's id is ErrNotFound, listings hold only its
// own records, and what is added or published is its own. The empty string is a tenant like any other.
func (e *Engine) Tenant(name string) API { return API{e.engine, &name} }

// DeleteTenant removes a tenant's endpoints, events, deliveries, attempts and audit entries, even
// those that OnAudit has not accepted, and returns once no row holds any of them. It commits in
// batches; after an error it is safe to call again.
//
// It does not reserve the name. What a publish commits afterwards, even in a transaction that was
// already open, is stored until the next call.
func (e *Engine) DeleteTenant(ctx context.Context, tenant string) error {
	const maxRowsPerCommit = 1000
	api := e.Tenant(tenant)
	if err := api.checkTenant(); err != nil {
		return err
	}
	for {
		done, err := e.config.Store.PurgeTenant(ctx, tenant, maxRowsPerCommit)
		if errors.Is(err, ErrConflict) {
			err = api.deleteEndpointPage(ctx)
		} else {
			err = wrapStoreError(err)
		}
		if done || err != nil {
			return err
		}
	}
}

func (a API) canAccessTenant(tenant string) bool { return a.tenant == nil || *a.tenant == tenant }

func (a API) checkTenant() error {
	if a.tenant == nil {
		return nil
	}
	return checkField("the tenant", validate.CheckName(*a.tenant))
}

// assignTenant sets the tenant of a record that is added through a tenant's API.
func (a API) assignTenant(field string, tenant *string) error {
	if a.tenant == nil {
		return nil
	}
	if *tenant != "" && *tenant != *a.tenant {
		return newInvalidError(field, "is %.80q, but this is the view for tenant %.80q", *tenant, *a.tenant)
	}
	*tenant = *a.tenant
	return nil
}

const (
	defaultConcurrency  = 1024
	maxConcurrency      = 1 << 16
	defaultMaxBodyBytes = 1 << 20
)

// New checks the configuration and makes an engine. It does not call the store.
func New(config Config) (*Engine, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	codec, err := settings.NewCodec(config.EncryptionKeys)
	if err != nil {
		return nil, checkField("Config.EncryptionKeys", err)
	}
	config = config.withDefaults()
	e := &Engine{config: config, keys: ids.Source{Rand: config.Rand}, codec: codec, lockedRetries: semaphore.NewWeighted(1)}
	e.engine = e
	maintenanceConfig := maintenance.Config{
		Store: config.Store, Clock: config.Clock, Logger: config.Logger, Retention: config.Retention,
		ComputeHookWait: computeInterruptionWait, TimeoutCause: ErrTimeout,
	}
	if config.OnAudit != nil {
		maintenanceConfig.AuditHook = func(ctx context.Context, entry store.Audit) error { return config.OnAudit(ctx, newAuditView(entry)) }
	}
	e.maintenance = maintenance.NewRunner(maintenanceConfig)
	e.dispatch = dispatch.NewService(dispatch.Config{
		Store: config.Store, Clock: config.Clock, Logger: config.Logger, Concurrency: config.Concurrency, Grace: config.Grace,
		LoadRules:    func(row *store.Endpoint) dispatch.Rules { return e.loadAdapter(row) },
		TimeoutCause: ErrTimeout, OnCommit: e.observeCommit, Maintenance: e.maintenance,
	})
	e.stepperHandle = dispatch.NewHandle(e.dispatch)
	return e, nil
}

func (c Config) validate() error {
	switch {
	case c.Store == nil:
		return newInvalidError("Config.Store", "is nil; use memory.New, sqlite.Open, sqlitedb.New or postgres.Open")
	case c.Concurrency < 0 || c.Concurrency > maxConcurrency:
		return newInvalidError("Config.Concurrency", "is %d, and must be from 0 to %d", c.Concurrency, maxConcurrency)
	case c.MaxBodyBytes < 0:
		return newInvalidError("Config.MaxBodyBytes", "is %d, and must not be negative", c.MaxBodyBytes)
	case c.Grace < 0:
		return newInvalidError("Config.Grace", "is %v, and must not be negative", c.Grace)
	case c.Retention < 0:
		return newInvalidError("Config.Retention", "is %v, and must not be negative", c.Retention)
	}
	for name, policy := range c.Policies {
		if err := checkField("a name in Config.Policies", validate.CheckID(name)); err != nil {
			return err
		}
		if err := c.validatePolicy(policy); err != nil {
			return fmt.Errorf("%w (in Config.Policies[%q])", err, name)
		}
	}
	return c.validatePolicy(c.Policy)
}

func (c Config) validatePolicy(policy Policy) error {
	if err := policy.Validate(); err != nil {
		return err
	}
	if timeout := policy.WithDefaults().Timeout; c.Lease != 0 && c.Lease <= timeout {
		return newInvalidError("Config.Lease", "is %v, and must be longer than the timeout of %v", c.Lease, timeout)
	}
	return nil
}

func (c Config) withDefaults() Config {
	clonePolicy := func(policy Policy) Policy {
		policy.Schedule = slices.Clone(policy.Schedule)
		policy.NoRetryOn = slices.Clone(policy.NoRetryOn)
		policy.RetryOn = slices.Clone(policy.RetryOn)
		return policy.WithDefaults()
	}
	policies := make(map[string]Policy, len(c.Policies))
	for name, policy := range c.Policies {
		policies[name] = clonePolicy(policy)
	}
	c.Policy = clonePolicy(c.Policy)
	c.Policies = policies
	c.Concurrency = cmp.Or(c.Concurrency, defaultConcurrency)
	if limited, ok := c.Sender.(interface{ MaxConcurrency() int }); ok {
		c.Concurrency = max(min(c.Concurrency, limited.MaxConcurrency()), 1)
	}
	if c.Sender != nil && c.Observer.WrapSender != nil {
		c.Sender = c.Observer.WrapSender(c.Sender)
	}
	c.MaxBodyBytes = cmp.Or(c.MaxBodyBytes, defaultMaxBodyBytes)
	c.Grace = cmp.Or(c.Grace, 5*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Clock == nil {
		c.Clock = clock.New()
	}
	if c.Rand == nil {
		c.Rand = rand.Reader
	}
	return c
}

func (e *Engine) readClock() time.Time { return microtime.Truncate(e.config.Clock.Now()) }

// findPolicy returns the policy of that name, or the default one and false.
func (e *Engine) findPolicy(name string) (Policy, bool) {
	if policy, ok := e.config.Policies[name]; ok {
		return policy, true
	}
	return e.config.Policy, name == ""
}

func (e *Engine) checkSender() error {
	if e.config.Sender == nil {
		return newInvalidError("Config.Sender", "is nil, so this engine can publish and inspect but not send")
	}
	return nil
}

// TickReport counts what one Tick did.
type TickReport struct {
	// Started counts the attempts that were claimed.
	Started int
	// Succeeded, Failed and Interrupted count the attempts whose results were stored.
	Succeeded, Failed, Interrupted int
	// Dropped counts the deliveries that were failed without a request.
	Dropped int
	// Disabled counts the endpoints that were disabled.
	Disabled int
}

func (r *TickReport) addCommit(commit *dispatch.Commit) {
	r.Started += commit.StartedCount
	r.Dropped += commit.DroppedCount
	r.Disabled += commit.DisabledCount
	for i := range commit.Attempts {
		switch ErrorKind(commit.Attempts[i].Result.Kind).Outcome() {
		case OutcomeSucceeded:
			r.Succeeded++
		case OutcomeFailed:
			r.Failed++
		case OutcomeInterrupted:
			r.Interrupted++
		}
	}
}

// Tick reads the clock, sends what was due by then, stores the results, runs OnAudit and returns.
// It waits only for its own attempts. With one engine and a stopped clock it stores the same history
// whatever the store or the concurrency. Use it in tests, or from a loop of your own with NextDue.
//
// A receiver's failure is not an error. If ctx ends, the attempts in flight are interrupted. If
// the store fails, the results are kept for the next Tick.
func (e *Engine) Tick(ctx context.Context) (TickReport, error) {
	if err := cmp.Or(e.checkSender(), ctx.Err()); err != nil {
		return TickReport{}, err
	}
	var report TickReport
	err := e.dispatch.Tick(ctx, report.addCommit)
	return report, err
}

// Run delivers until ctx ends. Call it once in each process that should send.
//
// It retries after a store error, and reports that to Config.Logger. When ctx ends it claims
// nothing more, gives attempts in flight Config.Grace to finish, interrupts the rest, stores the
// results and returns nil with no goroutine left. It returns an error if it could not store them;
// those attempts will be made again.
func (e *Engine) Run(ctx context.Context) error {
	if err := e.checkSender(); err != nil {
		return err
	}
	return e.dispatch.Run(ctx)
}

// CheckHealth is a readiness check that makes one small read. It returns an error if the store does
// not respond within 10 seconds. If the engine has a Sender, it also returns one unless Run is
// running and has made progress in the last 15 seconds.
func (e *Engine) CheckHealth(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, background.StoreTimeout)
	defer cancel()
	if _, _, err := e.config.Store.GetNextPendingAudit(ctx); err != nil || e.config.Sender == nil {
		return wrapStoreError(err)
	}
	return e.dispatch.CheckRun()
}

// NextDue returns the first time at which a Tick could do something, which may be past. It
// returns false if there is nothing left to do.
func (e *Engine) NextDue(ctx context.Context) (at time.Time, ok bool, err error) {
	at, err = e.dispatch.GetNextDue(ctx)
	return at, !at.IsZero(), err
}

// Observer is notified of what an engine has stored, just after the commit. Any field may be nil.
// The calls block deliveries, so they must be quick, and several can run at once. Unlike OnAudit they
// are not repeated after a crash or an error. Package telemetry makes one for OpenTelemetry.
type Observer struct {
	// Published is not called for a duplicate, nor through WithTx, whose commit the engine does not see.
	Published func(context.Context, ObservedEvent)
	Attempt   func(context.Context, ObservedAttempt)
	Finished  func(context.Context, FinishedDelivery)
	Requeued  func(context.Context, RequeuedDelivery)
	Audit     func(context.Context, AuditEntry)

	// CaptureTraceContext gets the context of each publish, before the commit and through WithTx too.
	// Its result is stored with the event, for Request.TraceContext and ObservedAttempt.TraceContext.
	// One that has over 1,024 bytes or is not UTF-8 is left out.
	CaptureTraceContext func(context.Context) string
	// WrapSender is called once, by New, and its result makes the attempts in place of Config.Sender.
	WrapSender func(Sender) Sender
}

// ObservedEvent is an event that was published.
type ObservedEvent struct {
	ID, Tenant, Type string
	DeliveryCount    int
	// MissedEndpointIDs are the subscribers that got no delivery because they were disabled.
	MissedEndpointIDs []string
}

// ObservedAttempt is an attempt that has ended.
type ObservedAttempt struct {
	Attempt
	EndpointID string
	Tenant     string
	// Lateness is how long after its due time it started.
	Lateness time.Duration
	// TraceContext is that of the Request. It may be empty for an attempt of KindLost.
	TraceContext string
}

// FinishedDelivery is a delivery that has succeeded or failed. A redelivery finishes again.
type FinishedDelivery struct {
	ID          string
	EndpointID  string
	Tenant      string
	Status      Status
	Reason      Reason
	Attempts    int
	PublishedAt time.Time
	At          time.Time
}

// RequeuedDelivery is a delivery that Redeliver or Recover made pending after Observer.Finished was
// called for it, or that Backfill created.
type RequeuedDelivery struct {
	ID         string
	EndpointID string
	Tenant     string
	// Backfilled reports that the delivery is new. Otherwise the other two are how it had finished.
	Backfilled     bool
	PreviousStatus Status
	PreviousReason Reason
}

func (e *Engine) observeCommit(ctx context.Context, commit *dispatch.Commit) {
	observer := &e.config.Observer
	for i := 0; i < len(commit.Attempts) && observer.Attempt != nil; i++ {
		attempt := &commit.Attempts[i]
		event, _ := attributes.Decode(attempt.EventAttributes) // Send has reported any error as the attempt's.
		callObserver(ctx, e.config.Logger, observer.Attempt, ObservedAttempt{
			Attempt: newAttemptView(ids.FormatDelivery(attempt.Delivery.Key), attempt.Entry), EndpointID: attempt.EndpointID, Tenant: attempt.Tenant,
			Lateness: max(attempt.Entry.Start.Sub(attempt.Delivery.State.Due), 0), TraceContext: event.TraceContext,
		})
	}
	for _, entry := range commit.Audit {
		e.maintenance.NotifyAudit()
		callObserver(ctx, e.config.Logger, observer.Audit, newAuditView(entry))
	}
	for i := 0; i < len(commit.Finished) && observer.Finished != nil; i++ {
		delivery := commit.Finished[i]
		callObserver(ctx, e.config.Logger, observer.Finished, FinishedDelivery{
			ID: ids.FormatDelivery(delivery.Key), EndpointID: delivery.EndpointID, Tenant: delivery.Tenant, Status: Status(delivery.State.Status),
			Reason: Reason(delivery.State.Reason), Attempts: delivery.State.Attempts, PublishedAt: delivery.Key.Event.Time(), At: commit.Time,
		})
	}
}

// callObserver does nothing if callback is nil, and logs a panic in it.
func callObserver[T any](ctx context.Context, logger *slog.Logger, callback func(context.Context, T), record T) {
	if callback == nil {
		return
	}
	defer func() {
		if value := recover(); value != nil {
			logger.ErrorContext(ctx, "hookretry: the Observer panicked", "error", fmt.Sprint(value), "stack", string(debug.Stack()))
		}
	}()
	callback(ctx, record)
}
