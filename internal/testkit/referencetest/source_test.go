package referencetest

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var (
	codeForm   = regexp.MustCompile(`^[a-z]+(-[a-z]+)*$`)
	reasonForm = regexp.MustCompile(`^[A-Z][a-z]+([A-Z][A-Za-z]+)*$`)
	severity   = regexp.MustCompile(`^finding\.(Error|Warning|Info)$`)
	raisesOne  = regexp.MustCompile(`\.(Warn\w*|announce|Eventf?)$`)
)

// namesIn returns the strings of that form among the expressions that pick finds
// in the product's source under dirs.
func namesIn(t *testing.T, form *regexp.Regexp, pick func(ast.Node) []ast.Expr, dirs ...string) map[string][]string {
	t.Helper()
	names := map[string][]string{}
	collect := func(node ast.Node) bool {
		for _, expression := range pick(node) {
			if name := stringOf(expression); form.MatchString(name) {
				names[name] = nil
			}
		}
		return true
	}
	for _, dir := range dirs {
		err := filepath.WalkDir(filepath.Join(Repository(t), dir), func(name string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
			if err == nil {
				ast.Inspect(file, collect)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return names
}

func stringOf(expression ast.Expr) (value string) {
	if field, isField := expression.(*ast.KeyValueExpr); isField {
		expression = field.Value
	}
	if literal, isLiteral := expression.(*ast.BasicLit); isLiteral {
		value, _ = strconv.Unquote(literal.Value)
	}
	return value
}

// givenTo returns what a node assigns to a field of that name.
func givenTo(field string, node ast.Node) []ast.Expr {
	switch node := node.(type) {
	case *ast.KeyValueExpr:
		if strings.EqualFold(types.ExprString(node.Key), field) {
			return []ast.Expr{node.Value}
		}
	case *ast.AssignStmt:
		i := slices.IndexFunc(node.Lhs, func(e ast.Expr) bool { return strings.HasSuffix(strings.ToLower(types.ExprString(e)), "."+field) })
		if i >= 0 && i < len(node.Rhs) {
			return node.Rhs[i : i+1]
		}
	}
	return nil
}

// codes stand next to a severity, or are given to a field named code.
func codes(node ast.Node) []ast.Expr {
	var siblings []ast.Expr
	switch node := node.(type) {
	case *ast.CallExpr:
		siblings = node.Args
	case *ast.CompositeLit:
		siblings = node.Elts
	}
	if i := slices.IndexFunc(siblings, func(e ast.Expr) bool { return severity.MatchString(types.ExprString(e)) }); i >= 0 {
		return siblings[max(i-1, 0):min(i+2, len(siblings))]
	}
	return givenTo("code", node)
}

func constants(node ast.Node) []ast.Expr {
	if spec, isSpec := node.(*ast.ValueSpec); isSpec {
		return spec.Values
	}
	return nil
}

// reasons are constants that spell their own name, or go to a recorder or to a field named reason.
func reasons(node ast.Node) []ast.Expr {
	switch node := node.(type) {
	case *ast.ValueSpec:
		isReason := node.Type == nil || strings.HasSuffix(types.ExprString(node.Type), "Reason")
		if isReason && len(node.Values) == 1 && strings.EqualFold(stringOf(node.Values[0]), node.Names[0].Name) {
			return node.Values
		}
	case *ast.CallExpr:
		if raisesOne.MatchString(types.ExprString(node.Fun)) {
			return node.Args
		}
	}
	return givenTo("reason", node)
}

func TestReferenceListsTheNamesInTheSource(t *testing.T) {
	Glossary(t, "Findings of lint", namesIn(t, codeForm, codes, "internal/manifest/lint"))
	Glossary(t, "Findings of verify", namesIn(t, codeForm, codes, "internal/verify"))
	Glossary(t, "Notes of migrate", namesIn(t, codeForm, codes, "internal/manifest/migrate"))
	Glossary(t, "Device health", namesIn(t, regexp.MustCompile(`^[a-z]+(-[a-z]+)+$`), constants, "internal/node/health"))
	Glossary(t, "Reasons", namesIn(t, reasonForm, reasons, "dra", "nri", "internal"))
}
