// Package api_test records the Go API of device and cdi, the two packages that other programs may rely on.
package api_test

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "record new exports")

const record = "testdata/api.txt"

func TestNoExportGoesOrComesUnnoticed(t *testing.T) {
	var now []string
	for _, pkg := range []string{"cdi", "device"} {
		files, _ := filepath.Glob("../../" + pkg + "/*.go")
		for _, name := range files {
			if strings.HasSuffix(name, "_test.go") {
				continue
			}
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			for _, line := range exports(file) {
				now = append(now, pkg+": "+line)
				for _, spec := range file.Imports {
					if path := strings.Trim(spec.Path.Value, `"`); strings.Contains(path, "/internal/") && regexp.MustCompile(`\b`+filepath.Base(path)+`\.`).MatchString(line) {
						t.Errorf("%s: %s names an internal type", pkg, line)
					}
				}
			}
		}
	}
	slices.Sort(now)
	data, _ := os.ReadFile(record)
	recorded := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' })
	for _, line := range recorded {
		if !slices.Contains(now, line) {
			t.Errorf("programs that use this would break: %s", line)
		}
	}
	if *update && !t.Failed() {
		if err := os.WriteFile(record, []byte(strings.Join(now, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, line := range now {
		if !slices.Contains(recorded, line) {
			t.Errorf("this is new; if it is to be supported for good, run make generate: %s", line)
		}
	}
}

// exports returns a line for each exported function, method, value, type and field.
func exports(file *ast.File) (lines []string) {
	ast.FileExports(file)
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			receiver := ""
			if node.Recv != nil {
				receiver = strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*") + "."
			}
			if receiver == "" || ast.IsExported(receiver) {
				lines = append(lines, receiver+node.Name.Name+" "+signature(node.Type))
			}
			return false
		case *ast.ValueSpec:
			for i, name := range node.Names {
				lines = append(lines, name.Name+" = "+types.ExprString(node.Values[i]))
			}
		case *ast.TypeSpec:
			lines = append(lines, members(node)...)
		}
		return true
	})
	return lines
}

func members(spec *ast.TypeSpec) []string {
	structure, ok := spec.Type.(*ast.StructType)
	if !ok {
		return []string{spec.Name.Name + " " + types.ExprString(spec.Type)}
	}
	lines := []string{spec.Name.Name + " struct"}
	for _, field := range structure.Fields.List {
		kind := types.ExprString(field.Type)
		if field.Names == nil {
			lines = append(lines, spec.Name.Name+" embeds "+kind)
		}
		for _, name := range field.Names {
			lines = append(lines, spec.Name.Name+"."+name.Name+" "+kind)
		}
	}
	return lines
}

// signature leaves out the names of parameters, which no caller depends on.
func signature(f *ast.FuncType) string {
	list := func(fields *ast.FieldList) string {
		var kinds []string
		if fields != nil {
			for _, field := range fields.List {
				kinds = append(kinds, slices.Repeat([]string{types.ExprString(field.Type)}, max(1, len(field.Names)))...)
			}
		}
		return strings.Join(kinds, ", ")
	}
	return strings.TrimSuffix(fmt.Sprintf("(%s) (%s)", list(f.Params), list(f.Results)), " ()")
}
