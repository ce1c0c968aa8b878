package policyfile

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"

	"github.com/hookretry/hookretry"
)

func (p *parser) parseFile(root value) *File {
	f := &File{Name: p.name, Policy: hookretry.DefaultPolicy(), Policies: map[string]hookretry.Policy{}, Expect: map[string][]Expectation{}}
	f.ExpectLines = map[string]int{}
	newExpectField := func(policy string) field {
		return field{"expect", func(v value) {
			var list []Expectation
			p.newExpectationsParser(&list, listPolicyMetrics()...)(v)
			f.Expect[policy], f.ExpectLines[policy] = list, v.line
		}}
	}
	p.parseFields(root,
		field{"policy", func(v value) { f.Policy = p.parsePolicy(v) }},
		newExpectField(""),
		field{"policies", func(v value) {
			p.visitEntries(v, func(named value) {
				name := p.validateName(value{key: "a name under policies", line: named.line}, named.key)
				f.Policies[name] = p.parsePolicy(named, newExpectField(name))
			})
		}},
		field{"scenarios", func(v value) { f.Scenarios = parseList(p, v, `"- name: ..."`, p.parseScenario) }},
	)
	names := map[string]bool{}
	for _, s := range f.Scenarios {
		location := value{key: fmt.Sprintf("the scenario %q", s.Name), line: s.Line}
		if _, ok := f.Policies[s.Policy]; !ok && s.Policy != "" {
			p.recordError(location, "has the policy %.40q, which is not under policies", s.Policy)
		}
		if names[s.Name] {
			p.recordError(location, "has the same name as an earlier scenario")
		}
		names[s.Name] = true
	}
	return f
}

// validateName returns name, and records an error unless it is safe to print.
func (p *parser) validateName(location value, name string) string {
	if name == "" || len(name) > 255 || strings.ContainsFunc(name, func(c rune) bool { return !unicode.IsGraphic(c) && !unicode.Is(unicode.Join_Control, c) }) {
		p.recordError(location, "must be 1 to 255 bytes of printable text on one line")
	}
	return name
}

func (p *parser) parseScenario(v value) Scenario {
	s := Scenario{Line: v.line, Endpoints: 1, Seeds: 1}
	p.parseFields(v,
		bindField("name", &s.Name, func(v value) string { return p.validateName(v, p.parseString(v)) }),
		bindField("policy", &s.Policy, p.parseString),
		bindField("duration", &s.Duration, p.parsePositiveDuration),
		bindField("endpoints", &s.Endpoints, p.parsePositiveInteger),
		bindField("seeds", &s.Seeds, p.parsePositiveInteger),
		field{"traffic", func(v value) {
			t := &s.Traffic
			p.parseFields(v, bindField("per_hour", &t.PerHour, p.parseNumber), bindField("burst", &t.Burst, p.parsePositiveInteger), bindField("random", &t.Random, p.parseBool))
		}},
		bindField("receiver", &s.Receiver, p.parseReceiver),
		field{"expect", p.newExpectationsParser(&s.Expect, listScenarioMetrics()...)},
	)
	switch {
	case s.Name == "":
		p.recordError(v, "needs a name")
	case s.Traffic.PerHour == 0 && s.Traffic.Burst == 0:
		p.recordError(v, "needs traffic, such as {per_hour: 100} or {burst: 500}")
	case (s.Traffic.PerHour > 0) != (s.Duration > 0):
		p.recordError(v, "needs both a duration and traffic per_hour, or neither")
	}
	return s
}

func (p *parser) parseReceiver(v value) (c Receiver) {
	const infiniteDuration = time.Duration(math.MaxInt64)
	if !v.isMapping() {
		preset, ok := map[string]Receiver{"healthy": {}, "dead": {DownUntil: infiniteDuration}, "hanging": {Latency: infiniteDuration}}[strings.ToLower(p.parseString(v))]
		if !ok {
			p.recordError(v, "is %.40q, and must be healthy, dead, hanging, or keys such as {failure_rate: 20%%}", v.Value)
		}
		return preset
	}
	p.parseFields(v,
		field{"down", func(v value) {
			p.parseFields(v, bindField("from", &c.DownFrom, p.parseDuration), bindField("until", &c.DownUntil, p.parsePositiveDuration))
			if c.DownUntil = cmp.Or(c.DownUntil, infiniteDuration); c.DownUntil <= c.DownFrom {
				p.recordError(v, "must end after it begins")
			}
		}},
		bindField("failure_rate", &c.FailureRate, p.parseFraction),
		bindField("max_per_second", &c.MaxPerSecond, p.parsePositiveInteger),
		bindField("latency", &c.Latency, p.parseDuration),
		field{"script", func(v value) {
			c.Script = parseList(p, v, "[500, 500, 200]", func(v value) int { return p.parseInteger(v, 100) })
		}},
	)
	return c
}
