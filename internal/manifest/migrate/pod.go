package migrate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/claim"
	"github.com/fabricwire/fabricwire/internal/manifest/kustomize"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// maxClaimsPerPod is more than any node can satisfy.
const maxClaimsPerPod = 256

// A demand is one container's request for the extended resource.
type demand struct {
	container workload.Container
	fields    []*source.Node // the limits and requests that the claims replace
	count     workload.Count
	specs     []claim.Spec
	aligned   bool // specs hold its accelerators too
	fixed     bool // specs name cards without knowing the machine
	// borrows is the demand whose claims an init container uses in place of its own.
	borrows *demand
	names   []string
}

// A refusal is why a pod stays as it is.
type refusal struct {
	at          *source.Node
	reason, fix string
}

func (c *conversion) pod(pod *workload.Pod) {
	demands, refused := c.demands(pod)
	if refused != nil {
		c.leave(refused.at.Line, refused.fix, "the pod spec in %s: %s", pod.Owner, refused.reason)
		return
	}
	if pod.Form == workload.Patch {
		return
	}
	holders := map[*source.Node]bool{}
	for _, container := range pod.Containers {
		if container.Asks(workload.EFAResource) != nil || c.catalog.Claimed(pod, container) != 0 {
			holders[container.Node] = true
		}
	}
	c.shapeClaims(demands)
	c.alignAll(pod, demands)
	c.addClaims(pod, demands)
	for _, d := range demands {
		for _, field := range d.fields {
			c.remove(field, d.container.Node)
		}
		if !d.count.IsZero() {
			c.noteChanges(pod, d)
		}
	}
	c.removeHostPaths(pod, holders)
	c.reviewPrivileges(pod, holders)
}

func (c *conversion) demands(pod *workload.Pod) ([]*demand, *refusal) {
	var demands []*demand
	claims := 0
	for _, container := range pod.Containers {
		d := &demand{container: container, fields: container.Resource(workload.EFAResource)}
		if d.fields == nil {
			continue
		}
		at := d.fields[0]
		if refused := checkPlace(pod, at); refused != nil {
			return nil, refused
		}
		var err error
		if d.count, err = workload.CountOf(d.fields); err != nil {
			return nil, &refusal{at, fmt.Sprintf("in %s, %v", container, err), "give limits and requests the same whole number or variable"}
		}
		if d.count.Placeholder != "" && (c.Machine == nil || c.Machine.EFAs() > claim.QuickCount) {
			return nil, &refusal{
				at, fmt.Sprintf("%s may expand to more than %d, and a claim with such a count can stall the scheduler", d.count, claim.QuickCount),
				fmt.Sprintf("keep this file, and convert it as you apply it: `envsubst < FILE | fabricwire migrate - | kubectl apply -f -`; "+
					"or name a machine with at most %d EFAs, with --simulate, --root or --node", claim.QuickCount),
			}
		}
		if !d.count.IsZero() && c.catalog.Claimed(pod, container)&workload.EFA != 0 {
			return nil, &refusal{at, container.String() + " already has a claim for EFAs", "keep either the claim or " + workload.EFAResource}
		}
		if claims += d.claims(); claims > maxClaimsPerPod {
			return nil, &refusal{at, fmt.Sprintf("it would need more than %d claims", maxClaimsPerPod), "ask for no more EFAs than a node has"}
		}
		demands = append(demands, d)
	}
	if len(demands) == 0 {
		return nil, nil
	}
	return demands, cmp.Or(checkLists(pod), lendToInitContainers(demands))
}

// checkPlace refuses a pod that would not run with a claim, whatever it asks for.
func checkPlace(pod *workload.Pod, at *source.Node) *refusal {
	switch {
	case pod.Form == workload.Patch:
		return &refusal{at, "it " + pod.SignOfPatch + ", so it is a patch, and a claim template cannot stand beside one", renderFirst}
	case !inObjectDocument(pod.Spec):
		return &refusal{at, "its document is no Kubernetes object, so a claim template cannot stand beside it", "put the objects in a List, or in documents of their own"}
	case pod.Spec.Text("nodeName") != "":
		return &refusal{
			at, "its nodeName takes it past the scheduler, which alone allocates claims",
			"nothing, as the limit works; or choose the node with a nodeSelector on kubernetes.io/hostname, and run migrate again",
		}
	case pod.Owner.Group() == knative:
		return &refusal{at, "Knative admits only some of a pod spec's fields", "nothing, as the limit works"}
	}
	return nil
}

// inObjectDocument is false in a bare list, a playbook or a chart's values.
func inObjectDocument(n *source.Node) bool {
	for n.Parent != nil {
		n = n.Parent
	}
	return n.Text("kind") != ""
}

// checkLists refuses a pod in which something other than a list, such as a variable, stands where claims go.
func checkLists(pod *workload.Pod) *refusal {
	lists := []*source.Node{pod.Spec.Get("resourceClaims")}
	for _, container := range pod.Containers {
		lists = append(lists, container.Get("resources", "claims"))
	}
	for _, list := range lists {
		if list != nil && list.Kind != source.Sequence && list.Kind != source.Null {
			return &refusal{list, list.Key + " is not a list", "write it as a list"}
		}
	}
	return nil
}

// lendToInitContainers keeps the pod's total. The kubelet hands an init container's devices on to the containers
// after it, whereas claims add up, so an init container has to name the claims of another.
func lendToInitContainers(demands []*demand) *refusal {
	var lenders, inits []*demand
	for _, d := range demands {
		switch {
		case d.count.IsZero():
		case d.container.Init:
			inits = append(inits, d)
		default:
			lenders = append(lenders, d)
		}
	}
	byCount := func(a, b *demand) int { return cmp.Compare(a.count.Number, b.count.Number) }
	if len(lenders) == 0 && len(inits) > 0 {
		lenders = []*demand{slices.MaxFunc(inits, byCount)}
	}
	slices.SortStableFunc(lenders, byCount)
	for _, d := range inits {
		i := slices.IndexFunc(lenders, func(lender *demand) bool {
			return lender.count.Same(d.count) || d.count.Placeholder == "" && lender.count.Number > d.count.Number
		})
		if i < 0 {
			return &refusal{
				d.fields[0], "init " + d.container.String() + " may ask for more EFAs than any one container after it, and claims would add the two up",
				"give it the count of the main container",
			}
		}
		if lenders[i] != d {
			d.borrows = lenders[i]
		}
	}
	return nil
}

// noteChanges warns of what the extended resource did beyond handing out devices.
func (c *conversion) noteChanges(pod *workload.Pod, d *demand) {
	line := d.fields[0].Line
	if !c.Lenient {
		c.note("autoscaler", finding.Warning, line,
			"give both fabricwire and migrate --driver-name="+api.DRANETDriver+", or attach EFAs in the node pool's own settings",
			"Karpenter attaches EFAs to new nodes for pods that ask for %s, and converted pods no longer do", workload.EFAResource)
	}
	if d.count.Placeholder != "" {
		c.note("variable-count", finding.Warning, line, "for nodes without EFA, keep a manifest without the claim",
			"%s must expand to a number from 1 to %d; a claim takes a count of 0 for 1", d.count, claim.QuickCount)
	}
	if d.fixed {
		c.note("large-count", finding.Warning, line, "nothing, if the pod takes a whole node; else name the machine with --simulate, --root or --node",
			"a pod with more than %d EFAs now asks for a node's first ones by index, so no two such pods share a node", claim.QuickCount)
	}
	if d.borrows != nil && !d.count.Same(d.borrows.count) {
		c.note("init-container", finding.Info, line, "nothing, unless it must not see them all",
			"init %s now gets all %s EFAs of %s", d.container, d.borrows.count, d.borrows.container)
	}
	if c.Role == kustomize.Beside {
		c.note("kustomize-names", finding.Warning, line,
			"give Kustomize the nameReference in docs/migration.md, or run migrate on the output of `kubectl kustomize`",
			"a namePrefix or nameSuffix renames the claim template but not the pod's reference to it, and a patch that sets the limit brings it back")
	}
	c.noteOperator(pod.Owner, line)
	c.noteScheduler(pod, line)
}
