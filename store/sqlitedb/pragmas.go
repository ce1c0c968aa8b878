package sqlitedb

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
)

// dedicatedPragmas tunes each connection of a dedicated database.
const dedicatedPragmas = `PRAGMA busy_timeout = 50; PRAGMA synchronous = FULL; PRAGMA fullfsync = 1;
	PRAGMA cache_size = -16384; PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = 4000`

// pragmaRange is the range that an integer pragma must be in during a write transaction.
type pragmaRange struct {
	name     string
	min, max int
}

func listWritePragmas() []pragmaRange {
	const synchronousFull = 2
	ranges := []pragmaRange{
		// SQLite's busy handler ignores the context, so a long timeout would outlast its deadline.
		{"busy_timeout", 0, 50},
		// In WAL mode, NORMAL can lose a commit on power failure. It is mattn/go-sqlite3's default.
		{"synchronous", synchronousFull, math.MaxInt},
	}
	if runtime.GOOS == "darwin" || runtime.GOOS == "ios" {
		ranges = append(ranges, pragmaRange{"fullfsync", 1, 1})
	}
	return ranges
}

// readPragma does not use the statement cache, because SQLite evaluates pragmas when it prepares them.
func readPragma[T int | string](c *session, pragma string) (value T, err error) {
	err = c.conn.QueryRowContext(context.Background(), "PRAGMA "+pragma).Scan(&value)
	return value, err
}

// overridePragmas moves pragmas of a connection into their ranges, and records
// in c.restoreScript how to undo that. Pragmas are per connection, so one check in New is not enough.
func (c *session) overridePragmas(pragmas []pragmaRange) error {
	for _, pragma := range pragmas {
		current, err := readPragma[int](c, pragma.name)
		if err != nil {
			return err
		}
		if required := min(max(current, pragma.min), pragma.max); required != current {
			c.restoreScript += fmt.Sprintf("PRAGMA %s = %d;", pragma.name, current)
			if err := c.execScript(fmt.Sprintf("PRAGMA %s = %d", pragma.name, required)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *session) restorePragmas() error {
	if c.restoreScript == "" {
		return nil
	}
	err := c.execScript(c.restoreScript)
	if err == nil {
		c.restoreScript = ""
	}
	return err
}

// requireDurability returns an error if the database's settings can lose data, or can make the
// application's writes fail. It enables WAL mode on a dedicated database.
func (p *connections) requireDurability(c *session) error {
	var file string
	if err := c.scan(`SELECT file FROM pragma_database_list WHERE name = 'main'`, nil, &file); err != nil {
		return err
	}
	p.wal.path = file + "-wal"
	journalPragma := "journal_mode"
	if p.dedicated {
		journalPragma += " = WAL"
	}
	journalMode, journalErr := readPragma[string](c, journalPragma)
	synchronous, synchronousErr := readPragma[int](c, "synchronous")
	busyTimeout, busyTimeoutErr := readPragma[int](c, "busy_timeout")
	switch err := errors.Join(journalErr, synchronousErr, busyTimeoutErr); {
	case err != nil:
		return err
	case file == "" || journalMode == "memory" && p.dedicated:
		return errors.New("it must be a file; package memory has an in-memory store")
	case journalMode != "wal" && p.dedicated:
		return errors.New("its file system does not support WAL mode")
	case journalMode != "wal":
		return newPragmaError("journal_mode", journalMode, "WAL", "readers and the writer block each other")
	case synchronous == 0:
		return newPragmaError("synchronous", "OFF", "FULL", "a power failure can corrupt the file")
	case busyTimeout == 0 && p.db.Stats().MaxOpenConnections != 1:
		return newPragmaError("busy_timeout", "0", "10000", "the application's writes fail while the store holds the write lock")
	}
	return nil
}

func newPragmaError(name, actual, expected, consequence string) error {
	return fmt.Errorf("%s is %s, so %s; add _pragma=%[1]s(%[4]s) to the data source name, or _%[1]s=%[4]s for mattn/go-sqlite3",
		name, actual, consequence, expected)
}
