package main

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestVerifyPrintsFindingsAndExitCodes(t *testing.T) {
	testscript.Run(t, testscript.Params{Files: []string{"testdata/verify.txtar"}})
}

func TestExportedAttemptsCanBeVerified(t *testing.T) {
	var server pgtest.Server
	t.Cleanup(func() { RequireNoError(t, server.Stop()) })
	for _, kind := range []string{"sqlite", "postgres"} {
		t.Run(kind, func(t *testing.T) {
			db := NewDatabase(t, &server, kind)
			seedOutage(t, db)
			testscript.Run(t, testscript.Params{Files: []string{"testdata/export.txtar"}, Setup: func(env *testscript.Env) error {
				env.Setenv("HOOKRETRY_DB", db.Address)
				return nil
			}})
		})
	}
}
