// Package policyfile parses a retry policy and its expectations from YAML. Production loads the same
// file that CI checks:
//
//	file, err := policyfile.Load("webhooks.yaml")
//	engine, err := hookretry.New(hookretry.Config{Policy: file.Policy, Policies: file.Policies, ...})
//
// The format is in docs/policy-checks.md. Package policycheck checks a file.
package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/hookretry/hookretry"
)

// File is a policy file.
type File struct {
	Name string
	// Policy and Policies are valid and have their defaults applied.
	Policy   hookretry.Policy
	Policies map[string]hookretry.Policy
	// Expect maps a policy name to its expectations. The name of Policy is the empty string.
	Expect map[string][]Expectation
	// ExpectLines has the line number of each section in Expect.
	ExpectLines map[string]int
	Scenarios   []Scenario
}

// Expectation is the inclusive range that a metric must be in. Durations are in nanoseconds. An
// omitted bound, and a bound of never, is infinite.
type Expectation struct {
	Metric   Metric
	Min, Max float64
	Line     int
	// AllowsNever reports that a bound is written as never. An omitted Max does not include never.
	AllowsNever bool
}

// Scenario is traffic and a receiver to simulate.
type Scenario struct {
	Name string
	Line int
	// Policy is a name in File.Policies, or empty.
	Policy string
	// Duration is the duration of the traffic. The run continues until no delivery is pending.
	Duration time.Duration
	// Endpoints is the number of endpoints, each with Traffic and Receiver. Seeds is the number of runs.
	Endpoints, Seeds int
	Traffic          Traffic
	Receiver         Receiver
	Expect           []Expectation
}

// Traffic is the event stream of one endpoint, as in sim.Traffic.
type Traffic struct {
	PerHour float64
	Burst   int
	Random  bool
}

// Receiver describes how an endpoint responds. The zero value is healthy.
type Receiver struct {
	DownFrom, DownUntil time.Duration
	FailureRate         float64
	MaxPerSecond        int
	Latency             time.Duration
	Script              []int
}

// Error is a syntax or validation error in a policy file.
type Error struct {
	File    string
	Line    int
	Problem string
}

func (e *Error) Error() string { return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Problem) }

const maxBytes = 256 << 10

// Load reads and parses the file at path.
func Load(path string) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(f, maxBytes+1))
	if err = errors.Join(err, f.Close()); err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Parse parses data, a policy file of at most 256 KiB such as an embedded one. Its errors are of type
// *Error, with File set to name.
func Parse(name string, data []byte) (*File, error) {
	if len(data) > maxBytes {
		return nil, &Error{name, 1, "the file is larger than the limit of 256 KiB"}
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		switch {
		case err != nil:
			return nil, newSyntaxError(name, data, err)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, &Error{name, document.Line, "a second document starts here, and a policy file has one"}
		default:
			root = document.Content[0]
		}
	}
	if root == nil {
		return nil, &Error{name, 1, "the file is empty; it needs a policy: or an expect: section"}
	}
	removeExtensionKeys(root)
	p := &parser{name: name}
	f := p.parseFile(value{root, "the file", root.Line})
	if p.err != nil {
		return nil, p.err
	}
	return f, nil
}
