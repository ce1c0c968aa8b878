// Each driver has its own test binary, because their database/sql names collide.
package glebarez_test

import (
	"testing"

	"github.com/glebarez/sqlite"

	"github.com/hookretry/hookretry/drivertest/gormtest"
	"github.com/hookretry/hookretry/internal/sqlitetest"
)

var driver = sqlitetest.Driver{Name: "sqlite", PragmaFormat: sqlitetest.PragmaParameter}

func TestDriver(t *testing.T) { sqlitetest.Run(t, driver) }

func TestContractVariants(t *testing.T) { sqlitetest.RunContractVariants(t, driver) }

func TestGORM(t *testing.T) { gormtest.Run(t, driver, sqlite.Open) }
