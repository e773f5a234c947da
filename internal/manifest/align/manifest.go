package align

import (
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/manifest/claim"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// Manifest returns the plan's ResourceClaimTemplates, and in a closing comment the lines for the pod spec. The prefix
// of the templates' names and the namespace may be empty.
func (p Plan) Manifest(prefix, namespace string) string {
	if prefix != "" {
		prefix += "-"
	}
	var documents []string
	var inPod, inContainer []*source.Node
	written := map[string]bool{}
	for i, spec := range p.Claims {
		name, template := "devices", prefix+spec.Label()
		if i > 0 {
			name += "-" + strconv.Itoa(i+1)
		}
		if !written[template] {
			written[template] = true
			documents = append(documents, source.YAML(spec.Template(template, namespace)))
		}
		inPod, inContainer = append(inPod, claim.InPod(name, template)), append(inContainer, claim.InContainer(name))
	}
	stanza := source.YAML(source.Map(
		source.Field("resourceClaims", source.List(inPod...)),
		source.Field("containers", source.List(source.Map(
			source.Field("name", source.String("main")),
			source.Field("resources", source.Map(source.Field("claims", source.List(inContainer...)))),
		))),
	))
	var manifest strings.Builder
	manifest.WriteString("# " + p.summary + ". A node holds " + text.Count(p.pods, "such pod") + ".\n" + strings.Join(documents, "---\n") + "\n# In the pod's spec:\n")
	for line := range strings.Lines(stanza) {
		manifest.WriteString("#   " + line)
	}
	return manifest.String()
}
