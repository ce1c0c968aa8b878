package enginetest

import (
	"testing"

	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
)

var server pgtest.Server

func TestMain(m *testing.M) { Main(m, &server) }
