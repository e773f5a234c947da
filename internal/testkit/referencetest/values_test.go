package referencetest

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// schema is as much of JSON Schema as tells a group of values from one value.
type schema struct {
	Ref         string            `json:"$ref"`
	Properties  map[string]schema `json:"properties"`
	Definitions map[string]schema `json:"definitions"`
}

func TestReferenceListsTheChartsValues(t *testing.T) {
	read := func(name string) []byte {
		data, err := os.ReadFile(Repository(t) + "/deploy/helm/fabricwire/" + name)
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	var values yaml.Node
	var root schema
	if err := yaml.Unmarshal(read("values.yaml"), &values); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(read("values.schema.json"), &root); err != nil {
		t.Fatal(err)
	}
	var rows [][]string
	var list func(prefix string, group *yaml.Node, shape schema)
	list = func(prefix string, group *yaml.Node, shape schema) {
		for pair := range slices.Chunk(group.Content, 2) {
			key, value := pair[0], pair[1]
			inner := shape.Properties[key.Value]
			if name, refers := strings.CutPrefix(inner.Ref, "#/definitions/"); refers {
				inner = root.Definitions[name]
			}
			name, meaning := prefix+key.Value, prose(key.HeadComment)
			if isGroup := inner.Properties != nil && len(value.Content) > 0; !isGroup {
				rows = append(rows, []string{Code(name), shortForm(t, value), meaning})
				continue
			}
			if meaning != "" {
				rows = append(rows, []string{Code(name), "", meaning})
			}
			list(name+".", value, inner)
		}
	}
	list("", values.Content[0], root)
	Section(t, "Chart values", Table([]string{"Value", "Default", "Meaning"}, rows))
}

// prose leaves out a comment's indented lines, which are an example.
func prose(comment string) string {
	var lines []string
	for line := range strings.Lines(comment) {
		if line = strings.TrimPrefix(line, "# "); !strings.HasPrefix(line, " ") {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return strings.Join(lines, " ")
}

func shortForm(t *testing.T, value *yaml.Node) string {
	flow := yaml.Node{Kind: value.Kind, Tag: value.Tag, Value: value.Value, Content: value.Content, Style: value.Style | yaml.FlowStyle}
	data, err := yaml.Marshal(&flow)
	if err != nil {
		t.Fatal(err)
	}
	if form := strings.TrimSpace(string(data)); len(form) <= 70 && !strings.Contains(form, "\n") {
		return Code(form)
	}
	return "in `values.yaml`"
}
