package httpsender

import (
	"context"
	"net/http/httptrace"
	"sync/atomic"
)

// stage is a step of a request. The values are bits, in the order in which a request reaches them.
type stage uint32

const (
	stageUnknown stage = 1 << iota // Config.Transport need not report progress
	stageResolve
	stageDial
	stageProxy  // resolving, dialing and authenticating to the proxy
	stageTunnel // the proxy is connecting to the receiver
	stageTLS
	stageWrite
	stageRead // the first byte of a response has arrived

	anyStage = ^stage(0)
)

// progress records how far one request got, which the errors of net/http do not report.
type progress struct {
	reachedStages    atomic.Uint32
	reusedConnection atomic.Bool
	wroteHeaders     atomic.Bool

	reservation socketReservation
	trace       httptrace.ClientTrace
	exchange    *exchange // nil for a control request
	// cancelReplay, if set, is called when net/http is about to write the request for the second time.
	cancelReplay context.CancelCauseFunc
}

func (p *progress) enterStage(s stage) { p.reachedStages.Or(uint32(s)) }

// stage returns the latest stage that was entered. A dial continues after its request has taken
// another connection, so the order of the calls to enterStage means nothing.
func (p *progress) stage() stage {
	latest := stageRead
	for latest > stageUnknown && stage(p.reachedStages.Load())&latest == 0 {
		latest >>= 1
	}
	return latest
}

type progressKey struct{}

// getProgress is for the dialer, whose context has the values of the request that started the dial.
func getProgress(ctx context.Context) *progress { return ctx.Value(progressKey{}).(*progress) }

// traceRequest returns a context whose request updates p.
func (p *progress) traceRequest(ctx context.Context) context.Context {
	p.trace = httptrace.ClientTrace{
		GetConn:              func(string) { p.reservation.update(reservationConnecting, nil) },
		TLSHandshakeStart:    func() { p.enterStage(stageTLS) },
		GotConn:              p.recordConnection,
		GotFirstResponseByte: func() { p.enterStage(stageRead) },
	}
	if p.cancelReplay != nil {
		p.trace.WroteHeaders = func() { p.wroteHeaders.Store(true) }
	}
	return httptrace.WithClientTrace(context.WithValue(ctx, progressKey{}, p), &p.trace)
}

func (p *progress) recordConnection(info httptrace.GotConnInfo) {
	if p.wroteHeaders.Load() {
		p.cancelReplay(errNotProcessed)
	}
	p.reservation.update(reservationConnected, findSocket(info.Conn))
	p.reusedConnection.Store(info.Reused)
	p.enterStage(stageWrite)
}

// traceDial returns a context whose dial updates p. Most requests do not dial, so these hooks are separate.
func (p *progress) traceDial(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		DNSStart:     func(httptrace.DNSStartInfo) { p.enterStage(stageResolve) },
		ConnectStart: func(_, _ string) { p.enterStage(stageDial) },
	})
}
