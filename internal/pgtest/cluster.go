package pgtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
)

// ErrNotInstalled means that there is no server to test against.
var ErrNotInstalled = errors.New("no PostgreSQL: install it (apt-get install postgresql), or set HOOKRETRY_TEST_POSTGRES to a server's URL")

// Cluster is a temporary server on loopback, as durable as a real one.
type Cluster struct {
	URL string
	// Dir belongs to the user that the server runs as.
	Dir       string
	bin, port string
}

// NewCluster creates a cluster and starts it.
func NewCluster() (*Cluster, error) {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pg_ctl")
	if onPath, err := exec.LookPath("pg_ctl"); err == nil && len(found) == 0 {
		found = []string{onPath}
	}
	if len(found) == 0 {
		return nil, ErrNotInstalled
	}
	return startCluster(filepath.Dir(found[len(found)-1]), func(c *Cluster) error {
		return c.run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale", "C", "--no-sync")
	})
}

// NewDetachedStandby starts a read-only copy of c that replicates no later change.
func (c *Cluster) NewDetachedStandby() (*Cluster, error) {
	return startCluster(c.bin, func(standby *Cluster) error {
		if err := standby.run("pg_basebackup", "-D", "data", "-d", c.URL, "--checkpoint=fast", "--no-sync"); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(standby.Dir, "data", "standby.signal"), nil, 0o644)
	})
}

// startCluster starts a server on the data directory that createData creates.
func startCluster(binDirectory string, createData func(*Cluster) error) (c *Cluster, err error) {
	c = &Cluster{bin: binDirectory}
	if c.Dir, err = os.MkdirTemp("", "hookretry-pg-"); err != nil {
		return nil, err
	}
	if os.Geteuid() == 0 {
		err = exec.CommandContext(context.Background(), "chown", "postgres", c.Dir).Run()
	}
	if err == nil {
		err = createData(c)
	}
	if err == nil {
		c.port, err = FreePort()
	}
	if err == nil {
		c.URL, err = "postgres://postgres@127.0.0.1:"+c.port+"/postgres?sslmode=disable", c.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(c.Dir))
	}
	return c, nil
}

// FreePort returns a loopback port with no listener.
func FreePort() (string, error) {
	l, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	_, port, err := net.SplitHostPort(l.Addr().String())
	return port, errors.Join(err, l.Close())
}

// Command prepares a program to run as the server's user, since PostgreSQL refuses root.
func (c *Cluster) Command(program string, args ...string) *exec.Cmd {
	if os.Geteuid() == 0 {
		program, args = "setpriv", append([]string{"--reuid=postgres", "--regid=postgres", "--init-groups", program}, args...)
	}
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Dir = c.Dir
	return cmd
}

func (c *Cluster) run(program string, args ...string) error {
	if out, err := c.Command(filepath.Join(c.bin, program), args...).CombinedOutput(); err != nil {
		log, _ := os.ReadFile(filepath.Join(c.Dir, "log"))
		return fmt.Errorf("%s: %w\n%s%s", program, err, out, log)
	}
	return nil
}

// Start starts the server, and waits until it accepts connections.
func (c *Cluster) Start() error {
	return c.run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o",
		"-p "+c.port+" -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=200")
}

// Crash stops the server with no checkpoint, so that the next start has to recover.
func (c *Cluster) Crash() error {
	return c.run("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")
}

// Remove stops the server and deletes its files.
func (c *Cluster) Remove() error { return errors.Join(c.Crash(), os.RemoveAll(c.Dir)) }
