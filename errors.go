package hookretry

import (
	"errors"
	"fmt"

	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/store"
)

// Errors to test for with errors.Is.
var (
	// ErrNotFound means that there is no such record, or that it is another tenant's.
	ErrNotFound = errors.New("hookretry: not found")
	// ErrConflict means that an id already exists, or that a record's state does not allow the call.
	// Nothing was changed.
	ErrConflict = store.ErrConflict
	// ErrDisabled means that the endpoint must be enabled first.
	ErrDisabled = errors.New("hookretry: endpoint is disabled")
	// ErrPaused means that the endpoint must be resumed first. It is also an ErrConflict.
	ErrPaused = fmt.Errorf("%w: endpoint is paused", ErrConflict)
	// ErrInFlight means that the delivery's attempt must end first. It is also an ErrConflict.
	ErrInFlight = fmt.Errorf("%w: an attempt is in flight", ErrConflict)
	// ErrTimeout is the cause with which an attempt's context ends at Policy.Timeout. A fake
	// Sender can return it at once.
	ErrTimeout = errors.New("hookretry: attempt timed out")
)

// InvalidError is a value that was refused. Nothing was stored.
type InvalidError struct {
	Field   string // such as "Event.Body"
	Problem string // such as "is 2097152 bytes, and the limit is 1048576"
}

func (e *InvalidError) Error() string { return "hookretry: " + e.Field + " " + e.Problem }

func newInvalidError(field, format string, args ...any) error {
	return &InvalidError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

// checkField returns an InvalidError for field if problem, a predicate from package validate, is not nil.
func checkField(field string, problem error) error {
	if problem == nil {
		return nil
	}
	return &InvalidError{Field: field, Problem: problem.Error()}
}

// ErrorKind classifies the ways in which an attempt can fail.
type ErrorKind string

// Failures of the receiver.
const (
	KindStatus   ErrorKind = "status"   // it responded, but not with a 2xx
	KindTimeout  ErrorKind = "timeout"  // it did not respond within the timeout
	KindDNS      ErrorKind = "dns"      // its name did not resolve
	KindRefused  ErrorKind = "refused"  // it refused the connection
	KindReset    ErrorKind = "reset"    // it reset the connection
	KindEOF      ErrorKind = "eof"      // it closed the connection without a response
	KindTLS      ErrorKind = "tls"      // its certificate or its handshake was bad
	KindProtocol ErrorKind = "protocol" // its response was not HTTP
	KindBlocked  ErrorKind = "blocked"  // its address is not allowed
	KindURL      ErrorKind = "url"      // the Sender cannot use its URL
	KindOther    ErrorKind = "other"
)

// Local errors, which interrupt an attempt.
const (
	KindShutdown ErrorKind = "shutdown" // Run stopped, or Tick was cancelled
	KindLocal    ErrorKind = "local"    // see LocalFault
	KindPanic    ErrorKind = "panic"    // the Sender panicked
	KindLost     ErrorKind = "lost"     // the lease expired with no result stored
)

// isPredefined reports whether k is empty or one of the constants above, and so holds no Sender's text.
func (k ErrorKind) isPredefined() bool {
	switch k {
	case KindStatus, KindTimeout, KindDNS, KindRefused, KindReset, KindEOF, KindTLS, KindProtocol, KindBlocked, KindURL, KindOther:
		return true
	default:
		return k.Outcome() != OutcomeFailed
	}
}

// Outcome is what an attempt counts as.
type Outcome string

// The outcomes of an attempt. An interrupted one uses up no attempt and touches no streak.
const (
	OutcomeSucceeded   Outcome = "succeeded"
	OutcomeFailed      Outcome = "failed"
	OutcomeInterrupted Outcome = "interrupted"
)

// Outcome returns what an attempt of this kind counts as. The empty kind is a success.
func (k ErrorKind) Outcome() Outcome {
	switch k {
	case "":
		return OutcomeSucceeded
	case KindShutdown, KindLocal, KindPanic, KindLost:
		return OutcomeInterrupted
	default:
		return OutcomeFailed
	}
}

// SendError lets a Sender report the kind of its error. Any other error is of KindOther.
type SendError struct {
	Kind ErrorKind
	Err  error
}

func (e *SendError) Error() string {
	if e.Err == nil {
		return string(e.Kind)
	}
	return e.Err.Error()
}

func (e *SendError) Unwrap() error { return e.Err }

// LocalFault marks a Sender's error as a local error, such as a proxy that is down. The attempt is
// interrupted and made again later, and no endpoint is disabled because of it.
func LocalFault(err error) error { return &SendError{Kind: KindLocal, Err: err} }

func classifyError(err error) ErrorKind {
	if se, ok := errors.AsType[*SendError](err); ok && se.Kind != "" {
		return se.Kind
	}
	if errors.Is(err, ErrTimeout) {
		return KindTimeout
	}
	return KindOther
}

func wrapStoreError(err error) error { return background.WrapStoreError(err) }

func newDisabledError(endpointID string) error { return fmt.Errorf("%w: %q", ErrDisabled, endpointID) }

func newNotFoundError(recordType, id string) error {
	return fmt.Errorf("%w: %s %.80q", ErrNotFound, recordType, id)
}
