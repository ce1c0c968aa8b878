package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"golang.org/x/term"

	"github.com/hookretry/hookretry/internal/durations"
	"github.com/hookretry/hookretry/internal/redact"
)

// output prints results as text or as JSON.
type output struct{ json bool }

func (o *output) print(value any, text string) error {
	if o.json {
		data, err := json.MarshalIndent(value, "", "  ")
		if err != nil {
			return err
		}
		text = escapeNonGraphic(data) + "\n"
	}
	if _, err := os.Stdout.WriteString(text); err != nil {
		return operationError{err}
	}
	return nil
}

// escapeNonGraphic escapes the characters that are valid in JSON but that a terminal may interpret.
func escapeNonGraphic(data []byte) string {
	var text strings.Builder
	for _, r := range string(data) {
		if r == '\n' || unicode.IsGraphic(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	return text.String()
}

// table is rows of cells. The first row may be the header.
type table [][]string

func (t *table) add(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		switch v := cell.(type) {
		case time.Time:
			if !v.IsZero() {
				row[i] = v.UTC().Format("2006-01-02 15:04:05Z")
			}
		case time.Duration:
			row[i] = durations.Format(v.Round(time.Millisecond))
		default:
			row[i] = redact.EscapeControlCharacters(fmt.Sprint(v))
		}
		row[i] = cmp.Or(row[i], "-")
	}
	*t = append(*t, row)
}

func (t table) String() string {
	var text bytes.Buffer
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range t {
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush()
	return text.String()
}

// progressBar displays the progress of a long run, if stderr is a terminal.
type progressBar struct {
	nextUpdate time.Time
	visible    bool
}

func newProgressBar() *progressBar {
	return &progressBar{nextUpdate: time.Now().Add(300 * time.Millisecond)}
}

func (p *progressBar) showProgress(label string, done float64) {
	if now := time.Now(); now.After(p.nextUpdate) && term.IsTerminal(int(os.Stderr.Fd())) {
		p.nextUpdate, p.visible = now.Add(100*time.Millisecond), true
		fmt.Fprintf(os.Stderr, "\r\x1b[K%3.0f%%  %.60s", 100*done, label)
	}
}

func (p *progressBar) clear() {
	if p.visible {
		p.visible = false
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
