// Package durations parses and formats human-readable durations: 90s, 1h30m, 2d.
package durations

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"
)

var (
	// unitPattern matches a unit with the spaces around it, and an "and" that follows it.
	unitPattern = regexp.MustCompile(`\p{Zs}*(\pL+)(?:\p{Zs}+and\b)?\p{Zs}*`)
	// isoPattern matches an ISO 8601 duration. Its groups are the years and months, then isoUnits.
	isoPattern = regexp.MustCompile(strings.ReplaceAll(`(?i)^P((?:#Y)?(?:#M)?)(?:(#)W)?(?:(#)D)?(?:T(?:(#)H)?(?:(#)M)?(?:(#)S)?)?$`, "#", `\d+(?:\.\d+)?`))
	// calendarUnitPattern matches months and years, which have no fixed length.
	calendarUnitPattern = regexp.MustCompile(`^(?i:mos?|months?|y|yrs?|years?)$`)
)

const isoUnits = "wdhms"

// Parse parses a non-negative duration: 1h30m, 5 min, 2 hours, or PT5M as in ISO 8601.
func Parse(text string) (time.Duration, error) {
	compact, err := convertToGoSyntax(strings.TrimSpace(text))
	if err != nil {
		return 0, fmt.Errorf("%.40q %w", text, err)
	}
	d, err := str2duration.ParseDuration(compact)
	if err == nil && !hasDescendingUnits(compact) {
		return 0, fmt.Errorf("%.40q is several durations; put commas between them", text)
	}
	if err == nil && d >= 0 {
		return d, nil
	}
	if err == nil {
		return 0, fmt.Errorf("%.40q is negative", text)
	}
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		return 0, fmt.Errorf("%.40q has no unit; write %.40[1]ss for seconds or %.40[1]sm for minutes", text)
	}
	if _, err := str2duration.ParseDuration(compact + "s"); err == nil && strings.TrimRight(compact, "0123456789") != compact {
		return 0, fmt.Errorf("%.40q has no unit after its last number", text)
	}
	return 0, fmt.Errorf("%.40q is not a duration such as 90s, 5m, 1h30m or 1d", text)
}

// convertToGoSyntax rewrites the units of text as the symbols that str2duration accepts.
func convertToGoSyntax(text string) (compact string, err error) {
	const calendarUnitProblem = "has months or years, which vary in length; use days"
	if match := isoPattern.FindStringSubmatch(text); match != nil {
		if match[1] != "" {
			return "", errors.New(calendarUnitProblem + ", or PT5M for minutes")
		}
		for i, number := range match[2:] {
			if number != "" {
				compact += number + isoUnits[i:i+1]
			}
		}
		return compact, nil
	}
	compact = unitPattern.ReplaceAllStringFunc(text, func(match string) string {
		unit := unitPattern.FindStringSubmatch(match)[1]
		if unit == "M" {
			err = errors.New("has the unit M, which can mean minutes or months; write m for minutes")
		} else if calendarUnitPattern.MatchString(unit) {
			err = errors.New(calendarUnitProblem)
		}
		return getUnitSymbol(strings.ToLower(unit))
	})
	return compact, err
}

func getUnitSymbol(unit string) string {
	switch strings.TrimSuffix(unit, "s") {
	case "msec", "millisecond":
		return "ms"
	case "sec", "second":
		return "s"
	case "min", "minute":
		return "m"
	case "hr", "hour":
		return "h"
	case "day":
		return "d"
	case "wk", "week":
		return "w"
	}
	return unit
}

// hasDescendingUnits reports whether each unit in text is smaller than the previous one: true for
// "1h30m", false for "1m5m".
func hasDescendingUnits(text string) bool {
	previousUnit := time.Duration(math.MaxInt64)
	for _, match := range unitPattern.FindAllStringSubmatch(text, -1) {
		unit, _ := str2duration.ParseDuration("1" + match[1])
		if unit >= previousUnit {
			return false
		}
		previousUnit = unit
	}
	return true
}

// Format formats d without zero components, and uses days from 48 hours up.
func Format(d time.Duration) string {
	const day = 24 * time.Hour
	if d < time.Minute {
		return d.String()
	}
	var text strings.Builder
	for i, unit := range []time.Duration{day, time.Hour, time.Minute} {
		if d >= unit && (unit != day || d >= 2*day) {
			fmt.Fprintf(&text, "%d%c", d/unit, "dhm"[i])
			d %= unit
		}
	}
	if d > 0 {
		text.WriteString(d.String())
	}
	return text.String()
}
