package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

// queryServer returns the number that query selects, on a connection of its own.
func (b *bench) queryServer(query string) (value float64) {
	conn := must(pgx.Connect(b.ctx, must(b.pg.URL())))
	panicOnError(conn.QueryRow(b.ctx, query).Scan(&value))
	panicOnError(conn.Close(b.ctx))
	return value
}

// readWALPosition returns the bytes of WAL that the server has generated, full-page images included.
func (b *bench) readWALPosition() float64 {
	return b.queryServer(`SELECT (pg_current_wal_insert_lsn() - '0/0')::float8`)
}

// readServerCPUMicroseconds returns the CPU time of all of the server's processes.
func (b *bench) readServerCPUMicroseconds() float64 {
	return readCPUMicroseconds(int(b.queryServer(`SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)::float8`)))
}

// readCPUMicroseconds returns the user and system time of process pid and of its children, running or
// exited. Its resolution is 10 ms per process.
func readCPUMicroseconds(pid int) float64 {
	// These are indexes into the fields after the command name; see proc_pid_stat(5).
	const parentIndex, firstTimeIndex, timeFieldCount, microsecondsPerTick = 1, 11, 4, 10_000
	pidText, tickCount, found := strconv.Itoa(pid), 0, false
	for _, path := range must(filepath.Glob("/proc/[0-9]*/stat")) {
		content, err := os.ReadFile(path)
		if err != nil {
			continue // The process has exited.
		}
		fields := strings.Fields(string(content[strings.LastIndexByte(string(content), ')')+1:]))
		isRoot := path == "/proc/"+pidText+"/stat"
		if isRoot || fields[parentIndex] == pidText {
			found = found || isRoot
			for _, field := range fields[firstTimeIndex:][:timeFieldCount] {
				tickCount += must(strconv.Atoi(field))
			}
		}
	}
	if !found {
		panic(fmt.Sprintf("process %d is not in /proc: PostgreSQL must run on this host", pid))
	}
	return float64(tickCount * microsecondsPerTick)
}
