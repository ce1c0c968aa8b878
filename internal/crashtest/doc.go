// Package crashtest tests recovery with real processes: SIGKILL, SIGSTOP, a database crash and a
// full disk.
package crashtest
