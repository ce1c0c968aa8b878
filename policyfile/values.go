package policyfile

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/durations"
)

// parser converts YAML nodes to values. It keeps the first error, and parses nothing after it.
type parser struct {
	name string
	err  *Error
}

// value is a YAML node with the key and line number that error messages report.
type value struct {
	*yaml.Node
	key  string
	line int
}

func newChildValue(n *yaml.Node, key string, line int) value {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	return value{n, key, line}
}

func isNull(n *yaml.Node) bool  { return n.ShortTag() == "!!null" }
func (v value) isMapping() bool { return v.Kind == yaml.MappingNode }

func (p *parser) recordError(v value, format string, args ...any) {
	if p.err == nil {
		p.err = &Error{p.name, v.line, v.key + " " + fmt.Sprintf(format, args...)}
	}
}

const maxItems = 100

// visitEntries calls visit for each entry of the mapping v, including those that it merges.
func (p *parser) visitEntries(v value, visit func(value)) {
	if !v.isMapping() && !isNull(v.Node) {
		p.recordError(v, "must be a mapping, as in \"key: value\"")
		return
	}
	for _, entry := range p.listEntries(v) {
		if p.err == nil {
			visit(entry)
		}
	}
}

// listEntries returns the entries of the mapping v, with YAML merge keys (<<) resolved: its own
// entries override merged ones, and an earlier merged mapping overrides a later one.
func (p *parser) listEntries(v value) (entries []value) {
	pending := []value{v}
	for mappingCount := 1; len(pending) > 0 && p.err == nil; mappingCount++ {
		if mappingCount > maxItems {
			p.recordError(v, "merges itself, or more than %d mappings", maxItems)
		}
		ownEntries, merged := p.splitMapping(value{pending[0].Node, v.key, v.line})
		for _, entry := range ownEntries {
			if !containsKey(entries, entry.key) {
				entries = append(entries, entry)
			}
		}
		if pending = append(merged, pending[1:]...); len(entries) > maxItems {
			p.recordError(v, "has more than %d entries", maxItems)
		}
	}
	return entries
}

// splitMapping returns the ordinary entries of the mapping v, and the mappings under its merge keys.
func (p *parser) splitMapping(v value) (entries, merged []value) {
	requireMapping := func(source value) value {
		if !source.isMapping() {
			p.recordError(source, "must be a mapping, as in \"<<: *base\"")
		}
		return source
	}
	if len(v.Content) > 2*maxItems {
		p.recordError(v, "has more than %d entries", maxItems)
	}
	for i := 0; i+1 < len(v.Content) && p.err == nil; i += 2 {
		key := v.Content[i]
		entry := newChildValue(v.Content[i+1], key.Value, key.Line)
		switch isMerge := key.ShortTag() == "!!merge"; {
		case isMerge && entry.Kind == yaml.SequenceNode:
			merged = append(merged, parseList(p, entry, "[*first, *second]", requireMapping)...)
		case isMerge:
			merged = append(merged, requireMapping(entry))
		case containsKey(entries, key.Value):
			p.recordError(value{key: v.key, line: key.Line}, "has %.40q twice", key.Value)
		default:
			entries = append(entries, entry)
		}
	}
	return entries, merged
}

func containsKey(entries []value, key string) bool {
	return slices.ContainsFunc(entries, func(entry value) bool { return entry.key == key })
}

type field struct {
	key   string
	parse func(value)
}

func (p *parser) parseFields(v value, knownFields ...field) {
	p.visitEntries(v, func(entry value) {
		var keys []string
		for _, f := range knownFields {
			if keys = append(keys, f.key); f.key == entry.key {
				f.parse(entry)
				return
			}
		}
		hint := ""
		if entry.Anchor != "" {
			hint = "; to only define an anchor, use a top-level key that starts with " + extensionPrefix
		}
		p.recordError(value{key: v.key, line: entry.line}, "has the unknown key %.40q; the valid keys are %s%s", entry.key, strings.Join(keys, ", "), hint)
	})
}

// bindField returns a field that stores the result of parse in target.
func bindField[T any](key string, target *T, parse func(value) T) field {
	return field{key, func(v value) { *target = parse(v) }}
}

func parseList[T any](p *parser, v value, example string, parse func(value) T) (items []T) {
	switch {
	case isNull(v.Node) || (v.Kind == yaml.SequenceNode && len(v.Content) == 0):
		p.recordError(v, "is empty")
	case v.Kind != yaml.SequenceNode:
		p.recordError(v, "must be a list, such as %s", example)
	case len(v.Content) > maxItems:
		p.recordError(v, "has %d items, and the limit is %d", len(v.Content), maxItems)
	}
	for i := 0; i < len(v.Content) && p.err == nil; i++ {
		items = append(items, parse(newChildValue(v.Content[i], fmt.Sprintf("item %d of %s", i+1, v.key), v.Content[i].Line)))
	}
	return items
}

func (p *parser) parseString(v value) string {
	if v.Kind != yaml.ScalarNode {
		p.recordError(v, "must be a single value")
	} else if isNull(v.Node) || v.Value == "" {
		p.recordError(v, "has no value")
	}
	return v.Value
}

func (p *parser) parseDuration(v value) time.Duration {
	d, err := durations.Parse(p.parseString(v))
	if err != nil {
		p.recordError(v, "is invalid: %v", err)
	}
	return d
}

func (p *parser) parsePositiveDuration(v value) time.Duration {
	d := p.parseDuration(v)
	if d == 0 {
		p.recordError(v, "must be longer than zero")
	}
	return d
}

func (p *parser) parseInteger(v value, minimum int) int {
	n, err := strconv.ParseInt(p.parseString(v), 10, 32)
	if err != nil || int(n) < minimum {
		p.recordError(v, "is %.40q, and must be an integer from %d to %d", v.Value, minimum, math.MaxInt32)
	}
	return int(n)
}

func (p *parser) parsePositiveInteger(v value) int { return p.parseInteger(v, 1) }

func (p *parser) parseDisableAfter(v value) int {
	if strings.EqualFold(v.Value, "never") {
		return hookretry.NeverDisable
	}
	if d, err := durations.Parse(v.Value); err == nil && d > 0 {
		p.recordError(v, "is %.40q, and must be a count; for a duration, the policy has disable_after_failing", v.Value)
	}
	if n, err := strconv.Atoi(p.parseString(v)); err != nil || n < 1 {
		p.recordError(v, "is %.40q, and must be a positive integer, or never", v.Value)
	}
	return p.parsePositiveInteger(v)
}

func (p *parser) parseNumber(v value) float64 {
	n, err := strconv.ParseFloat(p.parseString(v), 64)
	if err != nil || !(n >= 0) || math.IsInf(n, 0) {
		p.recordError(v, "is %.40q, and must be a non-negative number, such as 1.5", v.Value)
	}
	return n
}

func (p *parser) parseFraction(v value) float64 {
	text, isPercentage := strings.CutSuffix(p.parseString(v), "%")
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if isPercentage {
		n /= 100
	}
	if err != nil || !(n >= 0 && n <= 1) {
		p.recordError(v, "is %.40q, and must be from 0 to 1, or from 0%% to 100%%", v.Value)
	}
	return n
}

func (p *parser) parseBool(v value) (result bool) {
	if p.parseString(v); v.Decode(&result) != nil {
		p.recordError(v, "is %.40q, and must be true or false", v.Value)
	}
	return result
}
