package source

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// variable matches what envsubst or a shell replaces: $NAME, ${NAME} and ${NAME:-default}.
var variable = regexp.MustCompile(`\$(?:[A-Za-z_]\w*|\{[A-Za-z_]\w*(?::?[-=+][\w./-]*)?\})`)

// IsVariable reports whether text is one unexpanded variable and nothing else.
func IsVariable(text string) bool { return text != "" && variable.FindString(text) == text }

// The parser reads a copy of the text in which what it cannot take is masked, character for character so that lines
// and columns stay true. The masks are Unicode noncharacters.
var (
	maskBraces = strings.NewReplacer("{", "\ufdd0", "}", "\ufdd1")
	unmask     = strings.NewReplacer("\ufdd0", "{", "\ufdd1", "}", "\ufdd2", "")
	jsonEscape = regexp.MustCompile(`\\(?:[\\/]|u[dD][89a-fA-F][0-9a-fA-F]{2})`)
	directive  = regexp.MustCompile(`(?m)^%YAML `)
)

func mask(text string) string {
	text = variable.ReplaceAllStringFunc(text, maskBraces.Replace)
	text = directive.ReplaceAllString(text, "#YAML ")
	if !startsWithBrace(text) {
		return text
	}
	// JSON allows tabs around a value, and has two escapes that this parser lacks.
	return jsonEscape.ReplaceAllStringFunc(strings.ReplaceAll(text, "\t", " "), func(escape string) string {
		switch escape {
		case `\\`:
			return escape
		case `\/`:
			return "\ufdd2/"
		}
		return `\ufffd`
	})
}

// parse reads one document whose text begins on firstLine of its file. It takes alias expansions out of budget.
func parse(text string, firstLine int, budget *int) (*Node, error) {
	decoder := yaml.NewDecoder(strings.NewReader(mask(text)))
	var doc, extra yaml.Node
	if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, syntaxError(err, text, firstLine)
	}
	if err := decoder.Decode(&extra); !errors.Is(err, io.EOF) {
		if err == nil {
			err = errors.New("a second document starts in the middle of a line")
		}
		return nil, syntaxError(err, text, firstLine)
	}
	locator := locator{text: text, lines: lineStarts(text), firstLine: firstLine, anchors: map[*yaml.Node]*syntax{}}
	root, err := locator.locate(doc.Content[0], 0)
	if err != nil || root.kind == Null {
		return nil, err
	}
	return (&expander{budget: budget}).expand(root, 0, false)
}

var (
	parserMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	// templateAction matches the start of a Go template's action outside a comment.
	templateAction = regexp.MustCompile(`(?m)^[^#\n]*\{\{`)
	// helmValue matches the actions that only Helm has. Argo, Prometheus and others keep theirs in valid manifests.
	helmValue = regexp.MustCompile(`\{\{-?\s*(?:\$?\.(?:Values|Release|Chart)\b|include ")`)
)

func syntaxError(err error, text string, firstLine int) error {
	if at := templateAction.FindStringIndex(text); at != nil {
		return helmError(firstLine + len(lineStarts(text[:at[1]])) - 1)
	}
	parts := parserMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	line = firstLine + min(max(line, 1), len(lineStarts(text))) - 1
	if strings.Contains(parts[2], "exceeded max depth") {
		return depthError(line)
	}
	return &Error{Line: line, Message: "not valid YAML or JSON: " + parts[2], Fix: "correct the syntax on or after this line"}
}

func helmError(line int) error {
	return &Error{
		Line: line, Helm: true, Message: "this is a Helm template or the like, not a manifest",
		Fix: "render it first, as with `helm template`, and pass the result as -",
	}
}

func depthError(line int) error {
	return &Error{
		Line: line, Message: fmt.Sprintf("values nest more than %d levels deep", maxDepth),
		Fix: "flatten the document, and check that no anchor contains an alias of itself",
	}
}
