package main

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/base64"
	"html/template"
	"os"
	"slices"
	"strconv"

	"github.com/go-analyze/charts"

	"github.com/hookretry/hookretry/internal/durations"
	"github.com/hookretry/hookretry/sim"
)

//go:embed report.html
var pageTemplate string

// figure is a chart embedded as an image, so that it cannot run scripts.
type figure struct {
	Caption string
	Image   template.URL
}

type section struct {
	Title, Summary string
	Figures        []figure
}

func writeHTMLReport(path string, s *comparison) error {
	var renderer chartRenderer
	labels := []string{"0"}
	for _, l := range s.Policies[0].Losses {
		labels = append(labels, durations.Format(l.Outage))
	}
	var losses charts.LineSeriesList
	for _, c := range s.Policies {
		losses = append(losses, newLineSeries(c.Name, append([]outageLoss{{}}, c.Losses...), func(l outageLoss) float64 { return 100 * l.Share }))
	}
	const maxValueColumns = 6
	page := struct {
		Policies, Expectations []markedTable
		Outcomes               markedTable
		IsComparison           bool
		Loss                   figure
		Sections               []section
	}{
		Policies: s.buildPolicyTable().splitColumns(maxValueColumns), Expectations: s.buildExpectationTable().splitColumns(maxValueColumns),
		Outcomes: s.buildOutcomeTable(), IsComparison: len(s.files) > 1,
		Loss: renderer.renderLineChart(lossTitle+", by the length of the outage", 1100, "%", timeAxis{labels, len(labels)/2 + 1}, losses),
	}
	for _, t := range s.Runs {
		page.Sections = append(page.Sections, section{t.Scenario + ", under " + t.Policy, t.Summary.String(), renderer.renderRunCharts(t)})
	}
	var html bytes.Buffer
	if err := cmp.Or(renderer.err, template.Must(template.New("").Parse(pageTemplate)).Execute(&html, page)); err != nil {
		return err
	}
	return os.WriteFile(path, html.Bytes(), 0o644) //nolint:gosec // The page is for sharing, and holds no secret.
}

func newLineSeries[T any](name string, points []T, value func(T) float64) charts.LineSeries {
	s := charts.LineSeries{Name: name}
	for _, p := range points {
		s.Values = append(s.Values, value(p))
	}
	return s
}

// timeAxis has a label for each point. shownCount of them are drawn, evenly from the first to the last.
type timeAxis struct {
	labels     []string
	shownCount int
}

// chartRenderer renders charts, and keeps the first error.
type chartRenderer struct{ err error }

func (renderer *chartRenderer) renderRunCharts(t *scenarioRun) []figure {
	axis := timeAxis{[]string{"0"}, t.labelCount}
	for _, s := range t.samples[1:] {
		axis.labels = append(axis.labels, durations.Format(s.end))
	}
	newCountSeries := func(name string, kind sim.Kind) charts.LineSeries {
		return newLineSeries(name, t.samples, func(s sample) float64 { return float64(s.counts[kind]) })
	}
	streaks := charts.LineSeriesList{newLineSeries("streak", t.samples, func(s sample) float64 { return float64(s.streak) })}
	if limit := t.compared.policy.DisableAfter; limit > 0 {
		streaks = append(streaks, newLineSeries("disables at", t.samples, func(sample) float64 { return float64(limit) }))
	}
	return []figure{
		renderer.renderLineChart("Attempts and outcomes in each "+axis.labels[1], 550, "", axis, charts.LineSeriesList{
			newCountSeries("attempts", sim.Attempted), newCountSeries("delivered", sim.Delivered), newCountSeries("missed", sim.Missed),
			newCountSeries("exhausted", sim.Exhausted), newCountSeries("dropped", sim.Dropped),
		}),
		renderer.renderLineChart("The streak of the first endpoint", 550, "", axis, streaks),
	}
}

func (renderer *chartRenderer) renderLineChart(caption string, width int, unit string, axis timeAxis, lines charts.LineSeriesList) figure {
	maxValue := 4.0
	for _, line := range lines {
		maxValue = max(maxValue, slices.Max(line.Values))
	}
	option := charts.NewLineChartOptionWithSeries(lines)
	option.Symbol, option.LineStrokeWidth = charts.Symbol{Shape: charts.SymbolNone}, 2
	option.Padding = charts.Box{Left: 10, Top: 10, Right: 30, Bottom: 10, IsSet: true}
	option.XAxis = charts.XAxisOption{Labels: axis.labels, LabelCount: axis.shownCount, BoundaryGap: new(false)}
	option.YAxis = []charts.YAxisOption{{
		Min: new(0.0), PreferNiceIntervals: new(true), ValueFormatter: func(v float64) string { return strconv.FormatFloat(v, 'g', 6, 64) + unit },
	}}
	if unit == "%" {
		option.YAxis[0].Max, option.YAxis[0].LabelCount = new(100.0), 5
	} else if maxValue == 4 {
		option.YAxis[0].Max, option.YAxis[0].LabelCount = &maxValue, 5
	}
	painter := charts.NewPainter(charts.PainterOptions{OutputFormat: charts.ChartOutputSVG, Width: width, Height: 300})
	err := painter.LineChart(option)
	svg, encodeErr := painter.Bytes()
	renderer.err = cmp.Or(renderer.err, err, encodeErr)
	return figure{caption, template.URL("data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(svg))} //nolint:gosec // It is base64.
}
