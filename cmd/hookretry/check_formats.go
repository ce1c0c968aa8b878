package main

import (
	"encoding/xml"
	"fmt"
	"strings"

	"github.com/hookretry/hookretry/internal/redact"
	"github.com/hookretry/hookretry/policycheck"
)

func formatCheckResults(format string, files []fileResult) (string, error) {
	switch format {
	case formatGitHub:
		return formatGitHubAnnotations(files), nil
	case formatJUnit:
		return formatJUnitReport(files)
	}
	var text strings.Builder
	for _, file := range files {
		if file.Error == "" {
			text.WriteString(file.String())
		}
	}
	return text.String(), nil
}

func describeFailure(r policycheck.Result) string {
	text := "expected: " + r.Expected + "\nactual: " + r.Actual + "\n"
	if r.Covers != "" {
		text += "covers: " + r.Covers + "\n"
	}
	return strings.TrimSuffix(text+r.Timeline.String(), "\n")
}

// formatGitHubAnnotations returns a workflow command for each failure. Text from a file appears only
// inside a command, since the runner looks for commands in all other output.
func formatGitHubAnnotations(files []fileResult) string {
	messageEscaper := strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	propertyEscaper := strings.NewReplacer(":", "%3A", ",", "%2C")
	escapeProperty := func(value string) string {
		return propertyEscaper.Replace(messageEscaper.Replace(redact.EscapeControlCharacters(value)))
	}
	var text strings.Builder
	addAnnotation := func(file string, line int, title, message string) {
		fmt.Fprintf(&text, "::error file=%s,line=%d,title=%s::%s\n", escapeProperty(file), max(line, 1), escapeProperty(title), messageEscaper.Replace(message))
	}
	checkCount, failedCount, invalidCount := 0, 0, 0
	for _, file := range files {
		if file.Error != "" {
			invalidCount++
			addAnnotation(file.File, file.ErrorLine, "Invalid policy file", redact.EscapeControlCharacters(file.Error))
		}
		for _, r := range file.Results {
			if checkCount++; !r.OK {
				failedCount++
				addAnnotation(file.File, r.Line, r.Name, describeFailure(r))
			}
		}
	}
	return fmt.Sprintf("%s%d of %d checks failed, and %d of %d files are invalid\n", &text, failedCount, checkCount, invalidCount, len(files))
}

type junitReport struct {
	XMLName xml.Name     `xml:"testsuites"`
	Suites  []junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	Name         string      `xml:"name,attr"`
	TestCount    int         `xml:"tests,attr"`
	FailureCount int         `xml:"failures,attr"`
	ErrorCount   int         `xml:"errors,attr"`
	Cases        []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name      string        `xml:"name,attr"`
	ClassName string        `xml:"classname,attr"`
	File      string        `xml:"file,attr"`
	Line      int           `xml:"line,attr"`
	Failure   *junitProblem `xml:"failure"`
	Error     *junitProblem `xml:"error"`
}

type junitProblem struct {
	Message string `xml:"message,attr"`
	Details string `xml:",chardata"`
}

// formatJUnitReport returns a suite for each file. An invalid file has one case, with an error.
func formatJUnitReport(files []fileResult) (string, error) {
	var report junitReport
	for _, file := range files {
		suite := junitSuite{Name: redact.EscapeControlCharacters(file.File)}
		addCase := func(c junitCase) {
			c.ClassName, c.File, c.Line = suite.Name, suite.Name, max(c.Line, 1)
			suite.Cases, suite.TestCount = append(suite.Cases, c), suite.TestCount+1
		}
		if message := redact.EscapeControlCharacters(file.Error); message != "" {
			suite.ErrorCount++
			addCase(junitCase{Name: "the file is valid", Line: file.ErrorLine, Error: &junitProblem{message, message}})
		}
		for _, r := range file.Results {
			c := junitCase{Name: r.Name, Line: r.Line}
			if !r.OK {
				suite.FailureCount++
				c.Failure = &junitProblem{"expected " + r.Expected + ", actual " + r.Actual, describeFailure(r)}
			}
			addCase(c)
		}
		report.Suites = append(report.Suites, suite)
	}
	data, err := xml.MarshalIndent(report, "", "  ")
	return xml.Header + string(data) + "\n", err
}
