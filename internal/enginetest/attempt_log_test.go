package enginetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestAttemptLogExplainsAMissingResponse(t *testing.T) {
	f := NewMemoryFixture(t)
	f.CreateEndpoint("a")
	id := f.PublishEvent()
	finishAttempt := f.StartBlockedAttempt(f.NewSecondEngine())
	f.SetSender(RespondWithStatus(0))
	f.Clock.Add(time.Minute)
	f.TickUntilIdle()
	finishAttempt(200)
	texts := MapSlice(Must(f.Attempts(f.Context(), id)), func(a hookretry.Attempt) string { return a.Error })
	for _, expected := range []string{
		"the lease expired with no result stored; the request may have been sent", "the Sender returned neither a status nor an error",
	} {
		RequireEqual(f, fmt.Sprintf("%q has %q", texts, expected), slices.Contains(texts, expected), true)
	}
}

func TestBinaryAndOversizedResponsesAreStored(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		id, body := f.PublishEvent(), "\x00\xff\xc3"+strings.Repeat("x", 5000)
		f.SetSender(func(context.Context, hookretry.Request) (hookretry.Response, error) {
			return hookretry.Response{StatusCode: 500, Body: []byte(body)}, nil
		})
		f.RunDueTicks(1)
		f.SetSender(FailWithError(errors.New("\x00\xff" + strings.Repeat("é", 5000))))
		f.RunDueTicks(1)
		log := Must(f.Attempts(f.Context(), id))
		RequireEqual(f, "Attempt.Response", log[0].Response, body[:4096])
		RequireEqual(f, "Attempt.Error", log[1].Error, `\x00`+strings.Repeat("é", 510))
	})
}
