package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// markedTable is a table in which a cell can be marked as changed. Its first row is the header.
type markedTable [][]markedCell

type markedCell struct {
	Text    string
	Changed bool
}

// newMarkedRow formats values as table.add does.
func newMarkedRow(values ...any) (row []markedCell) {
	var t table
	t.add(values...)
	for _, text := range t[0] {
		row = append(row, markedCell{Text: text})
	}
	return row
}

// String puts an asterisk after each changed cell.
func (t markedTable) String() string {
	plain := make(table, len(t))
	for i, row := range t {
		for _, cell := range row {
			if cell.Changed {
				cell.Text += " *"
			}
			plain[i] = append(plain[i], cell.Text)
		}
	}
	return plain.String()
}

// formatMarkdown returns a GitHub-flavored table, with the changed cells in bold.
func (t markedTable) formatMarkdown() string {
	var text strings.Builder
	for i, row := range t {
		for _, cell := range row {
			if cell.Changed {
				fmt.Fprintf(&text, "| **%s** ", escapeMarkdown(cell.Text))
			} else {
				fmt.Fprintf(&text, "| %s ", escapeMarkdown(cell.Text))
			}
		}
		if text.WriteString("|\n"); i == 0 {
			text.WriteString(strings.Repeat("|---", len(row)) + "|\n")
		}
	}
	return text.String()
}

// inertMarkdownPattern matches words and numbers. A period is inert only before a digit.
var inertMarkdownPattern = regexp.MustCompile(`^(-|[a-zA-Z0-9]([a-zA-Z0-9µ ,%()]|\.\d)*)$`)

// escapeMarkdown puts text that may have markup in a code element. Backslashes would not do: a
// comment turns even an escaped @name or #1 into a mention or a link.
func escapeMarkdown(text string) string {
	text = strings.TrimSpace(text)
	if inertMarkdownPattern.MatchString(text) && !strings.Contains(strings.ToLower(text), "www.") {
		return text
	}
	if text != "" && !strings.ContainsAny(text, "`|\\") {
		return "`" + text + "`"
	}
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsPunct(r) || unicode.IsSymbol(r) {
			fmt.Fprintf(&escaped, "&#%d;", r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return "<code>" + escaped.String() + "</code>"
}

// splitColumns returns tables that each have the first column and up to maxCount of the others.
func (t markedTable) splitColumns(maxCount int) (parts []markedTable) {
	for start := 1; len(t) > 0 && start < len(t[0]); start += maxCount {
		var part markedTable
		for _, row := range t {
			part = append(part, slices.Concat(row[:1], row[start:min(start+maxCount, len(row))]))
		}
		parts = append(parts, part)
	}
	return parts
}
