package sqlitedb

import (
	"fmt"
	"slices"
)

// requireSafeVersion refuses a SQLite with the WAL-reset bug (https://sqlite.org/wal.html#walresetbug). That
// can corrupt a file when one connection commits while another checkpoints, and the store does both.
func (c *session) requireSafeVersion() error {
	var version string
	if err := c.scan("SELECT sqlite_version()", nil, &version); err != nil {
		return err
	}
	return checkVersion(version)
}

func checkVersion(version string) error {
	var major, minor, patch int
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch); err != nil {
		return fmt.Errorf("sqlite_version() is %q: %w", version, err)
	}
	hasBackport := major == 3 && (minor == 44 && patch >= 6 || minor == 50 && patch >= 7)
	if hasBackport || slices.Compare([]int{major, minor, patch}, []int{3, 51, 3}) >= 0 {
		return nil
	}
	return fmt.Errorf("its driver has SQLite %s, whose WAL-reset bug can corrupt the file, and the minimum version is 3.51.3; "+
		"upgrade to github.com/mattn/go-sqlite3 v1.14.36 (GORM's driver uses it), to modernc.org/sqlite v1.46.2 (glebarez uses it), "+
		"or to the latest release of your driver", version)
}
