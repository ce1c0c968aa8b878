package attemptlog

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The range of valid timestamps in Unix seconds, from 1973 to 2286. It is narrow enough that the
// magnitude of a Unix time determines its unit.
const (
	minUnixSeconds = 1e8
	maxUnixSeconds = 1e10
)

// timestampParser parses the timestamps of one log.
type timestampParser struct {
	// layouts starts with the layout that matched last.
	layouts      []string
	customLayout string
	location     *time.Location
	// resolution is the largest power of ten, up to a second, that divides every timestamp so far.
	resolution time.Duration
}

func newTimestampParser(options *Options) *timestampParser {
	parser := &timestampParser{customLayout: options.TimeLayout, location: options.Location, resolution: time.Second}
	for _, dateTime := range []string{"2006-01-02T15:04:05", "2006-01-02 15:04:05", "2006/01/02 15:04:05"} {
		for _, zone := range []string{"Z07:00", "", "Z07", "Z0700", " Z07:00", " Z0700", " -0700 MST"} {
			parser.layouts = append(parser.layouts, dateTime+zone)
		}
	}
	return parser
}

// parseTimestamp returns text as Unix microseconds.
func (p *timestampParser) parseTimestamp(text string) (int64, error) {
	at, err := p.parseTime(text)
	if err != nil {
		return 0, err
	}
	if at.Unix() < minUnixSeconds || at.Unix() >= maxUnixSeconds {
		return 0, errors.New("expected a time between the years 1973 and 2286")
	}
	for at.UnixMicro()%p.resolution.Microseconds() != 0 {
		p.resolution /= 10
	}
	return at.UnixMicro(), nil
}

func (p *timestampParser) parseTime(text string) (time.Time, error) {
	if p.customLayout != "" {
		at, err := time.ParseInLocation(p.customLayout, text, p.location)
		if err != nil {
			return at, fmt.Errorf("expected a time in the layout %q", p.customLayout)
		}
		return at, nil
	}
	if !strings.Contains(text, ":") {
		if at, ok := parseUnixTime(text); ok {
			return at, nil
		}
	}
	location := p.location
	if withoutZone, found := strings.CutSuffix(text, " UTC"); found {
		text, location = withoutZone, time.UTC
	}
	for i, layout := range p.layouts {
		if at, err := time.ParseInLocation(layout, text, location); err == nil {
			p.layouts[0], p.layouts[i] = layout, p.layouts[0]
			return at, nil
		}
	}
	return time.Time{}, errors.New(`expected ISO 8601 with seconds, such as 2026-01-31T14:00:05Z, or Unix time; ` +
		`for another format, set the time layout, as in --time-layout "1/2/2006 15:04:05" for month/day/year`)
}

// parseUnixTime parses seconds, milliseconds, microseconds or nanoseconds, with an optional fraction.
func parseUnixTime(text string) (time.Time, bool) {
	integer, fraction, _ := strings.Cut(text, ".")
	value, err := strconv.ParseInt(integer, 10, 64)
	nanoFraction, fractionErr := strconv.ParseUint((fraction + "000000000")[:9], 10, 64)
	if err != nil || fractionErr != nil || value < minUnixSeconds {
		return time.Time{}, false
	}
	unitsPerSecond := int64(1)
	for value/unitsPerSecond >= maxUnixSeconds {
		unitsPerSecond *= 1000
	}
	return time.Unix(value/unitsPerSecond, (value%unitsPerSecond*1e9+int64(nanoFraction))/unitsPerSecond), true
}
