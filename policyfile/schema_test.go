package policyfile_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/policyfile"
)

// probeValues is JSON that is tried at every location of the schema.
const probeValues = `[null, true, 0, 1, 3, -1, 0.5, 1.5, 404, 3000000000, "", "text", "never", "full", "20%", "120%",
	"attempts", "deliveries", "healthy", "dead", "hanging", "4xx", "400-499", "2xx",
	"0s", "90s", "5 min", "2 Minutes", "1m 30s", "1 minute and 5 seconds", "PT5M", "5M", "-5m", "1 month", "5 parsecs",
	[], ["5m"], [500], {}, {"min": 1}, {"max": "5m"}]`

// semanticErrorPattern matches the parser's errors that the schema does not express: relations
// between keys, and the bounds of durations.
var semanticErrorPattern = regexp.MustCompile(`needs both a duration|not under policies|is retried anyway|longer than zero|must be from 1ms|at least 1m`)

// schemaLocation is a position in a policy file, with the schema that applies there.
type schemaLocation struct {
	path   string
	schema *jsonschema.Schema
	// buildFile returns a valid file, except that it has the given value at path.
	buildFile func(any) any
}

// listAlternatives returns schema and the schemas that it includes by reference or as alternatives.
func listAlternatives(schema *jsonschema.Schema) []*jsonschema.Schema {
	if schema == nil {
		return nil
	}
	alternatives := []*jsonschema.Schema{schema}
	for _, included := range slices.Concat(schema.AllOf, schema.AnyOf, []*jsonschema.Schema{schema.Ref}) {
		alternatives = append(alternatives, listAlternatives(included)...)
	}
	return alternatives
}

// listLocations returns parent and every location below it.
func listLocations(parent schemaLocation) []schemaLocation {
	locations := []schemaLocation{parent}
	for _, schema := range listAlternatives(parent.schema) {
		if items, ok := schema.Items.(*jsonschema.Schema); ok {
			locations = append(locations, listLocations(schemaLocation{parent.path + "[0]", items, func(v any) any { return parent.buildFile([]any{v}) }})...)
		}
		properties := schema.Properties
		if additional, ok := schema.AdditionalProperties.(*jsonschema.Schema); ok {
			properties = map[string]*jsonschema.Schema{"named": additional}
		}
		for key, property := range properties {
			locations = append(locations, listLocations(schemaLocation{parent.path + "/" + key, property, func(v any) any {
				object := map[string]any{}
				if len(schema.Examples) > 0 { // It has the required keys.
					object = maps.Clone(schema.Examples[0].(map[string]any))
				}
				object[key] = v
				return parent.buildFile(object)
			}})...)
		}
	}
	return locations
}

func compileSchema() *jsonschema.Schema {
	return jsonschema.NewCompiler().MustCompile("policy.schema.json")
}

func parseAsJSON(file any) error {
	_, err := policyfile.Parse("p", Must(json.Marshal(file)))
	return err
}

func TestSchemaHasTheParsersKeys(t *testing.T) {
	for _, location := range listLocations(schemaLocation{"", compileSchema(), func(v any) any { return v }}) {
		var schemaKeys, parserKeys []string
		for _, schema := range listAlternatives(location.schema) {
			schemaKeys = slices.AppendSeq(schemaKeys, maps.Keys(schema.Properties))
		}
		file := location.buildFile(map[string]any{"unknown": 1})
		if _, keyList, found := strings.Cut(fmt.Sprint(parseAsJSON(file)), "the valid keys are "); found {
			parserKeys = strings.Split(keyList, ", ")
		}
		slices.Sort(schemaKeys)
		slices.Sort(parserKeys)
		RequireEqual(t, "the schema's keys at "+location.path, schemaKeys, parserKeys)
	}
}

func TestSchemaAcceptsTheSameValuesAsTheParser(t *testing.T) {
	schema := compileSchema()
	var values []any
	RequireNoError(t, json.Unmarshal([]byte(probeValues), &values))
	for _, location := range listLocations(schemaLocation{"", schema, func(v any) any { return v }}) {
		for _, value := range append(values, map[string]any{"unknown": 1}) {
			file := location.buildFile(value)
			parserErr, schemaErr := parseAsJSON(file), schema.Validate(file)
			if (parserErr == nil) != (schemaErr == nil) && !semanticErrorPattern.MatchString(fmt.Sprint(parserErr)) {
				t.Errorf("%s = %#v: the parser returns %v, and the schema %v", location.path, value, parserErr, schemaErr)
			}
		}
	}
}

func TestSchemaAcceptsExampleFiles(t *testing.T) {
	schema, texts := compileSchema(), []string{fullFile, tabIndentedJSON, "x-base: &base {timeout: 1s}\npolicy: {<<: *base}"}
	for _, path := range append(Must(filepath.Glob("../examples/policies/*.yaml")), "../examples/policy.yaml") {
		texts = append(texts, string(Must(os.ReadFile(path))))
	}
	for _, text := range texts {
		var file any
		RequireNoError(t, yaml.Unmarshal([]byte(text), &file))
		RequireNoError(t, schema.Validate(file))
	}
}
