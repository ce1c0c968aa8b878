package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"runtime/debug"
	"slices"
)

// rejectOtherSQLiteCopies returns an error if the program contains a second copy of SQLite. POSIX
// locks belong to the process, so neither copy sees the other's, and either releases them all when
// it closes the file. The other copy may open the file later, so its presence alone is an error.
func rejectOtherSQLiteCopies(ctx context.Context) error {
	other, err := findOtherDriver(ctx)
	if other == "" {
		other = findOtherModule()
	}
	if err != nil || other == "" {
		return err
	}
	return fmt.Errorf("the program contains another copy of SQLite (%s), and two copies corrupt a file that both open; "+
		"open the file with your own driver and pass the *sql.DB to sqlitedb.New (package hookretry/store/sqlitedb)", other)
}

// findOtherDriver compares builds, not names, because modernc.org/sqlite is often registered a
// second time, as "sqlite3" or inside a tracing wrapper.
func findOtherDriver(ctx context.Context) (description string, err error) {
	sqliteName := regexp.MustCompile(`(?i)sqlite|sqlcipher|libsql|spatialite|turso`)
	for _, name := range sql.Drivers() {
		if name == driverName || !sqliteName.MatchString(name) {
			continue
		}
		ownBuild, err := describeBuild(ctx, driverName)
		if err != nil {
			return "", err
		}
		// A driver that fails here opens no file: it is a network client, or a stub built without cgo.
		if build, err := describeBuild(ctx, name); err == nil && build != ownBuild {
			return fmt.Sprintf("the driver %q", name), nil
		}
	}
	return "", nil
}

// describeBuild returns the source version and compile options of a driver's SQLite. It ignores
// the cancellation of ctx, which must not make a driver look unusable.
func describeBuild(ctx context.Context, driver string) (build string, err error) {
	db, err := sql.Open(driver, ":memory:")
	if err != nil {
		return "", err
	}
	const query = `WITH RECURSIVE options(i, name) AS (SELECT 0, sqlite_source_id()
		UNION ALL SELECT i + 1, sqlite_compileoption_get(i) FROM options WHERE name IS NOT NULL) SELECT group_concat(name) FROM options`
	if err = db.PingContext(context.WithoutCancel(ctx)); err == nil && db.QueryRowContext(context.WithoutCancel(ctx), query).Scan(&build) != nil {
		build = "unknown" // It was compiled without these functions, which modernc.org/sqlite has.
	}
	return build, errors.Join(err, db.Close())
}

// findOtherModule finds the copies that can be used without a database/sql driver.
func findOtherModule() (description string) {
	modules := []string{"github.com/ncruces/go-sqlite3", "crawshaw.io/sqlite", "github.com/go-llsqlite/crawshaw", "github.com/bvinc/go-sqlite-lite"}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, dependency := range info.Deps {
			if slices.Contains(modules, dependency.Path) {
				return "the module " + dependency.Path
			}
		}
	}
	return ""
}
