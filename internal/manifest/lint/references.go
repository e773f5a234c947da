package lint

import (
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

var (
	unusedClaim      = newRule("unused-claim", finding.Error, "name it under resources.claims of the container that needs the devices, or remove it")
	undefinedClaim   = newRule("undefined-claim", finding.Error, "use a name from the pod's resourceClaims, and a request that the claim has")
	unscheduledClaim = newRule("unscheduled-claim", finding.Error, "choose the node with a nodeSelector on kubernetes.io/hostname, or ask with a limit")
	renamedTemplate  = newRule("renamed-template", finding.Warning,
		"use that name; under Kustomize, add the nameReference that docs/migration.md gives")
)

// unusedTemplates returns the first templates for cards that no pod in the files refers to.
func unusedTemplates(catalog workload.Catalog, files []*source.File) (unused []*workload.Claim) {
	used := map[string]bool{}
	for _, file := range files {
		for _, doc := range file.Documents {
			unused = append(unused, catalog.Claims(doc.Root)...)
			for n := range workload.Walk(doc.Root) {
				if n.Key == "resourceClaimTemplateName" {
					used[n.Value] = true
				}
			}
		}
	}
	unused = slices.DeleteFunc(unused, func(c *workload.Claim) bool {
		return c.Kind != "ResourceClaimTemplate" || c.Fabric == 0 || used[c.Name]
	})
	const most = 256 // Each is compared with every reference that leads nowhere.
	return unused[:min(len(unused), most)]
}

func (l *linter) checkReferences(pod *workload.Pod) {
	used := map[string]bool{}
	for _, c := range pod.Containers {
		for _, use := range c.Items("resources", "claims") {
			name, request := use.Text("name"), use.Text("request")
			used[name] = true
			if pod.Claims[name] == nil {
				l.report(undefinedClaim, use.Line, "%s names claim %q, which the pod does not have", c, workload.Short(name))
			} else if claim := l.catalog.Resolve(pod, pod.Claims[name]); claim != nil && request != "" {
				if _, ok := claim.Requests[request]; !ok {
					l.report(undefinedClaim, use.Line, "%s names request %q, which %s does not have", c, workload.Short(request), claim)
				}
			}
		}
	}
	for _, item := range pod.Spec.Items("resourceClaims") {
		claim, fabric := l.catalog.Resolve(pod, item), l.catalog.FabricOfClaim(pod, item, "")
		if claim == nil {
			l.reportAbsent(item, fabric)
		}
		own := claim != nil && claim.Own
		if (own || fabric != 0) && item.Text("resourceClaimTemplateName") != "" && pod.Spec.Text("nodeName") != "" && !pod.WasScheduled() {
			l.report(unscheduledClaim, item.Line, "nodeName takes the pod past the scheduler, which alone allocates claim %q", workload.Short(item.Text("name")))
		}
		if used[item.Text("name")] || !own && fabric == 0 {
			continue
		}
		r := unusedClaim
		if !own {
			r = r.as(finding.Warning) // It may be for a driver that serves the pod as a whole.
		}
		l.report(r, item.Line, "no container names claim %q, so its devices are reserved and no container gets them", workload.Short(item.Text("name")))
	}
}

// reportAbsent reports an item of a pod's resourceClaims that leads to nothing in the files.
func (l *linter) reportAbsent(item *source.Node, fabric workload.Fabric) {
	wanted := workload.Short(item.Text("resourceClaimTemplateName"))
	i := slices.IndexFunc(l.unused, func(c *workload.Claim) bool { return wanted != "" && strings.Contains(workload.Short(c.Name), wanted) })
	switch {
	case i >= 0:
		l.report(renamedTemplate, item.Line, "no template is named %q, so the pod would wait for ever, while nothing uses %s", wanted, l.unused[i])
	case fabric != 0:
		l.report(notChecked.withFix("give lint that file too"), item.Line, "claim %q is defined in none of the files", workload.Short(item.Text("name")))
	}
}
