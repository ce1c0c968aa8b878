package doctest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/policyfile"
)

const module = "github.com/hookretry/hookretry"

var root = Must(filepath.Abs("../.."))

func runGoCommand(t *testing.T, args ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = root
	out, err := cmd.CombinedOutput()
	return regexp.MustCompile(`(?m)^go: downloading.*\n`).ReplaceAllString(string(out), ""), err
}

func readFiles(patterns ...string) map[string]string {
	files := map[string]string{}
	for _, pattern := range patterns {
		for _, path := range Must(filepath.Glob(filepath.Join(root, pattern))) {
			files[path] = string(Must(os.ReadFile(path)))
		}
	}
	return files
}

func findSubmatches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// snippetPreamble declares the imports and variables that the snippets in the docs assume.
const snippetPreamble = `package snippet
import ("context"; "crypto/hmac"; "crypto/sha256"; "encoding/hex"; "database/sql"; "errors"; "io"; "net/http"; "net/netip"; "testing"; "time"; "github.com/jackc/pgx/v5"; "github.com/jackc/pgx/v5/pgxpool"
	"M"; "M/httpapi"; "M/httpsender"; "M/policyfile"; "M/signature"; "M/sim"; "M/store"; "M/store/memory"; "M/store/postgres"; "M/store/sqlitedb"; "M/store/storetest"; "M/telemetry")
var (ctx context.Context; t *testing.T; engine, old *hookretry.Engine; cfg hookretry.Config; sender hookretry.Sender; secret string; order struct{}; getSessionTenant func(*http.Request) (string, error)
	db *postgres.Store; pool *pgxpool.Pool; tx pgx.Tx; errOurCredentials error; mailMembers func(context.Context, string, string) error; put func(context.Context, string, []byte) error)
func _() error {
`

func TestEveryGoSnippetCompiles(t *testing.T) {
	overlay := map[string]string{}
	dir := t.TempDir()
	var packages []string
	for path, page := range readFiles("*.md", "docs/*.md") {
		for i, code := range findSubmatches("(?s)```go\n(.*?)```", page) {
			if !strings.HasPrefix(code, "package ") {
				code = strings.ReplaceAll(snippetPreamble, `"M`, `"`+module) + code + "return nil\n}"
			}
			name := fmt.Sprint(filepath.Base(path), i)
			RequireNoError(t, os.WriteFile(filepath.Join(dir, name), []byte(code), 0o600))
			overlay[filepath.Join(root, "snippets", name, "snippet.go")] = filepath.Join(dir, name)
			packages = append(packages, "./snippets/"+name)
		}
		for _, text := range findSubmatches("(?s)```yaml\n(.*?)```", page) {
			Must(policyfile.Parse(path, []byte(text)))
		}
	}
	RequireEqual(t, "more than 5 snippets were found", len(packages) > 5, true)
	RequireNoError(t, os.WriteFile(filepath.Join(dir, "overlay"), Must(json.Marshal(map[string]map[string]string{"Replace": overlay})), 0o600))
	out, _ := runGoCommand(t, append([]string{"build", "-gcflags=-e", "-overlay", filepath.Join(dir, "overlay")}, packages...)...)
	for line := range strings.Lines(out) {
		if !strings.HasPrefix(line, "#") && !strings.Contains(line, "and not used") {
			t.Error(line)
		}
	}
}

func TestLinksAndNamedTestsExist(t *testing.T) {
	tests := fmt.Sprint(readFiles("*_test.go", "*/*_test.go", "*/*/*_test.go", "*/*/*/*_test.go"))
	for path, page := range readFiles("*.md", "docs/*.md") {
		for _, link := range findSubmatches(`\]\(([^)#: ]+)[)#]`, page) {
			Must(os.Stat(filepath.Join(filepath.Dir(path), link)))
		}
		for _, name := range findSubmatches("`((?:Test|Fuzz)[A-Z]\\w*)", page) {
			RequireEqual(t, name+" exists", strings.Contains(tests, "func "+name+"("), true)
		}
	}
}

func TestExamplesPrintExpectedOutput(t *testing.T) {
	for example, expectedPattern := range map[string]string{
		"quickstart": `healthy: delivered.*flaky: attempt 3 got 200.*12:36  dead: failed permanently.*is dropped.*webhook.disabled, streak 50.*webhook.enabled`,
		"ownqueue":   `d3: blocked \(at_stake\)\nd2: start undone after a crash\nd2: attempt 2, now failed, streak 2\nd3: dropped\naudit log: webhook.disabled`,
	} {
		temp := t.TempDir()
		t.Setenv("TMPDIR", temp)
		out, err := runGoCommand(t, "run", "./examples/"+example)
		RequireEqual(t, out, err == nil && regexp.MustCompile("(?s)"+expectedPattern).MatchString(out), true)
		RequireEqual(t, "files remaining in TMPDIR", len(Must(os.ReadDir(temp))), 0)
	}
}

func TestImportsFollowTheLayering(t *testing.T) {
	core := []string{"golang.org/x/net/idna", "golang.org/x/text/", "golang.org/x/sync/", "github.com/benbjohnson/clock", "github.com/cenkalti/backoff/v4", module + "/store", module + "/internal/"}
	for pkg, c := range map[string]struct{ allowedPrefixes, forbidden []string }{
		"/store":                       {allowedPrefixes: []string{}},
		"/internal/dispatch/scheduler": {forbidden: []string{"context", module + "/store", "github.com/benbjohnson/clock"}},
		"/internal/dispatch":           {forbidden: []string{module, module + "/internal/settings"}},
		"/signature":                   {allowedPrefixes: []string{}},
		"":                             {allowedPrefixes: core, forbidden: []string{"net/http", "database/sql"}},
		"/store/memory":                {allowedPrefixes: []string{module + "/store", module + "/internal/microtime", "github.com/tidwall/btree"}, forbidden: []string{"database/sql"}},
		"/store/sqlite":                {forbidden: []string{module}},
		"/store/sqlitedb":              {allowedPrefixes: []string{module + "/store", module + "/internal/ids", module + "/internal/microtime"}, forbidden: []string{module + "/store/sqlite"}},
		"/store/postgres":              {forbidden: []string{module}},
		"/policyfile":                  {forbidden: []string{module + "/sim", "net/http"}},
		"/sim":                         {forbidden: []string{module + "/policycheck", "database/sql"}},
	} {
		out, err := runGoCommand(t, "list", "-deps", "-f", "{{.ImportPath}} {{.Standard}}", module+pkg)
		RequireNoError(t, err)
		for line := range strings.Lines(out) {
			dep, standard, _ := strings.Cut(strings.TrimSpace(line), " ")
			allowed := c.allowedPrefixes == nil || standard == "true" || slices.ContainsFunc(c.allowedPrefixes, func(prefix string) bool { return strings.HasPrefix(dep, prefix) })
			if dep != module+pkg && (!allowed || slices.Contains(c.forbidden, dep)) {
				t.Errorf("%s imports %s", module+pkg, dep)
			}
		}
	}
}
