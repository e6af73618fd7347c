//go:build !race

package manual

import (
	"go/ast"
	"go/doc/comment"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const checkout = "../.."

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func read(path string) string { return string(must(os.ReadFile(path))) }

func pages() []string {
	return append(must(filepath.Glob(checkout+"/*.md")), must(filepath.Glob(checkout+"/docs/*.md"))...)
}

// snippets returns the Go code of each page and each package comment. A comment's code block counts as Go if it has ":=".
func snippets() map[string][]string {
	all := map[string][]string{}
	for _, page := range pages() {
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read(page), -1) {
			if !strings.HasPrefix(block[1], "package ") { // The tutorial's whole files are built and run in test/outside.
				all[page] = append(all[page], block[1])
			}
		}
	}
	for _, path := range slices.Concat(must(filepath.Glob(checkout+"/*/doc.go")), must(filepath.Glob(checkout+"/informer/*/doc.go"))) {
		file := must(parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments))
		for _, block := range new(comment.Parser).Parse(file.Doc.Text()).Content {
			if code, isCode := block.(*comment.Code); isCode && strings.Contains(code.Text, ":=") {
				all[path] = append(all[path], code.Text)
			}
		}
	}
	return all
}

// importerFor has the go command compile the packages that a file imports.
func importerFor(t *testing.T, files *token.FileSet, source string) types.Importer {
	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}")
	for _, spec := range must(parser.ParseFile(files, "", source, parser.ImportsOnly)).Imports {
		list.Args = append(list.Args, must(strconv.Unquote(spec.Path.Value)))
	}
	list.Stderr = t.Output()
	compiled := map[string]string{}
	for line := range strings.Lines(string(must(list.Output()))) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		compiled[path] = file
	}
	return importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
}

func TestEveryGoSnippetCompiles(t *testing.T) {
	prelude, files := read("testdata/prelude.go"), token.NewFileSet()
	packages := importerFor(t, files, prelude)
	compile := func(code string) (errs []error) {
		if !strings.HasPrefix(code, "func ") {
			code = "func _() error {\n" + code + "\nreturn nil\n}"
		}
		file, err := parser.ParseFile(files, "snippet.go", prelude+code, 0)
		if err != nil {
			return []error{err}
		}
		config := types.Config{Importer: packages, Error: func(err error) {
			// A snippet can end before it uses its results, and uses only some of the imports.
			if !strings.Contains(err.Error(), "and not used") {
				errs = append(errs, err)
			}
		}}
		_, _ = config.Check("snippet", files, []*ast.File{file}, nil) // Error has got each error.
		return errs
	}
	if len(compile("f.NoSuchMethod()")) == 0 {
		t.Fatal("a wrong snippet compiles")
	}
	all := snippets()
	if len(all[checkout+"/README.md"]) == 0 || len(all[checkout+"/client/doc.go"]) == 0 {
		t.Fatal("no snippets were found")
	}
	for path, blocks := range all {
		for _, code := range blocks {
			if errs := compile(code); len(errs) > 0 {
				t.Errorf("%s: %v in:\n%s", path, errs, code)
			}
		}
	}
}

func TestEveryLinkHasATarget(t *testing.T) {
	anchorsOf := func(page string) (anchors []string) {
		for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(read(page), -1) {
			anchors = append(anchors, strings.ReplaceAll(regexp.MustCompile(`[^a-z0-9 -]`).ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
		}
		return anchors
	}
	for _, page := range pages() {
		prose := regexp.MustCompile("(?s)```.*?```").ReplaceAllString(read(page), "")
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(prose, -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil || link[2] != "" && !slices.Contains(anchorsOf(target), link[2]) {
				t.Errorf("%s: the link %s has no target", page, link[0])
			}
		}
	}
}

func TestOnlyTheCommandLinksKubectlsLibraries(t *testing.T) {
	list := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	list.Dir, list.Stderr = checkout, t.Output()
	for line := range strings.Lines(string(must(list.Output()))) {
		path, deps, _ := strings.Cut(line, " ")
		isCommand := strings.Contains(path, "/cmd/") || strings.Contains(path, "/internal/cli")
		if !isCommand && strings.Contains(deps, "k8s.io/cli-runtime") {
			t.Errorf("%s links k8s.io/cli-runtime", path)
		}
	}
}
