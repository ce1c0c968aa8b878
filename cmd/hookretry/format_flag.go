package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// The values of --format.
const (
	formatText     = "text"
	formatJSON     = "json"
	formatGitHub   = "github"
	formatJUnit    = "junit"
	formatMarkdown = "markdown"
)

// formatFlag is the --format flag of one command.
type formatFlag struct {
	selected string
	allowed  []string
}

// newFormatFlag returns a flag whose default is the first of allowed.
func newFormatFlag(allowed ...string) *formatFlag { return &formatFlag{allowed[0], allowed} }

func (f *formatFlag) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.selected, "format", f.selected, "the output `format`: "+strings.Join(f.allowed, ", "))
}

// reconcile validates the flag, and makes --format json equivalent to --json.
func (f *formatFlag) reconcile(out *output) error {
	switch {
	case !slices.Contains(f.allowed, f.selected):
		return fmt.Errorf("--format is %.40q, and must be one of %s", f.selected, strings.Join(f.allowed, ", "))
	case out.json && f.selected != formatText && f.selected != formatJSON:
		return fmt.Errorf("--json conflicts with --format %s", f.selected)
	}
	out.json = out.json || f.selected == formatJSON
	return nil
}
