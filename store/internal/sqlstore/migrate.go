package sqlstore

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
)

// Migrations are the steps from an empty database to the latest schema, whose version is their count.
type Migrations []string

// LoadMigrations reads the embedded files that match pattern, in the order of their names.
func LoadMigrations(files fs.FS, pattern string) (m Migrations) {
	names, _ := fs.Glob(files, pattern) // Neither call can fail on embedded files.
	for _, name := range names {
		text, _ := fs.ReadFile(files, name)
		m = append(m, string(text))
	}
	return m
}

// BuildScript returns the SQL that migrates a database from version from to the latest version.
func (m Migrations) BuildScript(from int) string {
	var script strings.Builder
	for version := from + 1; version <= len(m); version++ {
		fmt.Fprintf(&script, "-- hookretry schema version %d\n\n%s\nINSERT INTO @schema (version) VALUES (%[1]d);\n", version, m[version-1])
	}
	return script.String()
}

// Export is BuildScript with a range check of from.
func (m Migrations) Export(from int) (string, error) {
	if from < 0 || from > len(m) {
		return "", fmt.Errorf("hookretry: there is no schema version %d; the latest is %d", from, len(m))
	}
	return m.BuildScript(from), nil
}

// VersionQuery yields the version of a database that has our tables.
const VersionQuery = `SELECT coalesce(max(version), 0) FROM @schema`

// CheckVersion returns an error if version is too new, or is too old and mayMigrate is false.
func (m Migrations) CheckVersion(version int, mayMigrate bool) error {
	switch {
	case version > len(m):
		return fmt.Errorf("its schema is version %d, and this program supports up to version %d; upgrade hookretry", version, len(m))
	case version == len(m) || mayMigrate:
		return nil
	case version == 0:
		return errors.New("it has no hookretry tables")
	}
	return fmt.Errorf("its schema is version %d, and must be migrated to version %d first", version, len(m))
}
