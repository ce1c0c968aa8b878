package policyfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// extensionPrefix starts a top-level key that is ignored, and can hold anchors.
const extensionPrefix = "x-"

// removeExtensionKeys removes $schema and the keys that start with extensionPrefix from root.
func removeExtensionKeys(root *yaml.Node) {
	if root.Kind != yaml.MappingNode {
		return
	}
	var content []*yaml.Node
	for i := 0; i+1 < len(root.Content); i += 2 {
		if key := root.Content[i].Value; key != "$schema" && !strings.HasPrefix(key, extensionPrefix) {
			content = append(content, root.Content[i:i+2]...)
		}
	}
	root.Content = content
}

var jsonStartPattern = regexp.MustCompile(`^\s*\{\s*"`)

// newSyntaxError converts err, the YAML decoder's error for data, to an *Error that names the cause.
func newSyntaxError(name string, data []byte, err error) *Error {
	e := &Error{name, 1, strings.TrimPrefix(err.Error(), "yaml: ")}
	if _, err := fmt.Sscanf(e.Problem, "line %d:", &e.Line); err == nil {
		_, e.Problem, _ = strings.Cut(e.Problem, ": ")
	}
	e.Problem = "not valid YAML: " + e.Problem
	if data = bytes.TrimPrefix(data, []byte("\ufeff")); jsonStartPattern.Match(data) {
		return cmp.Or(findJSONSyntaxError(name, data), e)
	}
	// The YAML parser reports the error's line or an adjacent one. Inside brackets it allows tabs.
	for i, line := range strings.Split(string(data), "\n") {
		switch {
		case i+1 < e.Line-1 || i+1 > e.Line+1:
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t") && !strings.Contains(e.Problem, "expected ',' or"):
			return &Error{name, i + 1, "not valid YAML: the line is indented with a tab; use spaces"}
		case strings.HasPrefix(line, "```"):
			return &Error{name, i + 1, "not valid YAML: the line is a Markdown code fence; remove it"}
		case strings.Contains(line, "\u00a0"):
			return &Error{name, i + 1, "not valid YAML: the line has a no-break space; use an ASCII space"}
		}
	}
	return e
}

// findJSONSyntaxError returns nil if data is valid JSON.
func findJSONSyntaxError(name string, data []byte) *Error {
	syntaxErr, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage)))
	if !ok {
		return nil
	}
	offset := max(syntaxErr.Offset-1, 0)
	problem := syntaxErr.Error()
	followsValue := strings.HasSuffix(problem, "after object key:value pair") || strings.HasSuffix(problem, "after array element")
	if followsValue && strings.IndexByte(`"{[-0123456789tfn`, data[offset]) >= 0 {
		offset = int64(len(bytes.TrimRight(data[:offset], " \t\r\n")))
		problem = "a comma is missing after a value on this line"
	}
	return &Error{name, 1 + bytes.Count(data[:offset], []byte("\n")), "not valid JSON: " + problem}
}
