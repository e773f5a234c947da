// Package status describes a whole cluster's devices, and why a pod waits for
// them or how it uses them. It only reads.
package status

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/output/natural"
)

// Options say what to describe.
type Options struct {
	// PluginNamespace holds the plugin's pods. If it is empty, they are looked
	// for wherever there is a DaemonSet of plugins.
	PluginNamespace string
	// All includes the nodes that have no devices and are meant to have none.
	All bool
	// KeepResources and KeepShares put the Driver's values before those that the cluster records.
	KeepResources, KeepShares bool
	// Pod is a pod to explain, unless its Name is empty.
	Pod types.NamespacedName
	// Sample is how long the cards of a running Pod are watched. If it is 0, its node is not asked.
	Sample time.Duration
	// PodOnly leaves out the nodes where the answer for the Pod does not need them.
	PodOnly bool
}

// State sums up a node.
type State string

// The states.
const (
	NotReady State = "NotReady"
	// Degraded is ready, in spite of a fault.
	Degraded State = "Degraded"
	Ready    State = "Ready"
	// NoDevices is a node that has none and is meant to have none.
	NoDevices State = "NoDevices"
)

var worstFirst = []State{NotReady, Degraded, Ready, NoDevices}

// Cluster is the answer of the status command.
type Cluster struct {
	// Nodes come problems first.
	Nodes []Row `json:"nodes"`
	// Omitted counts the nodes in state NoDevices that were left out.
	Omitted int  `json:"omitted"`
	Pod     *Pod `json:"pod,omitempty"`
	// NotChecked says what the user may not read.
	NotChecked []string `json:"notChecked,omitempty"`
}

// Row describes one node.
type Row struct {
	Name    string `json:"name"`
	State   State  `json:"state"`
	Reason  string `json:"reason,omitempty"`
	Tainted bool   `json:"tainted"`
	// API is what the node offers now.
	API api.Mode `json:"api,omitempty"`
	// Expected is nil for a node without a gate, or with an invalid label.
	Expected  *int `json:"expected"`
	Published int  `json:"published"`
	Healthy   int  `json:"healthy"`
	// Cordoned counts the published cards that would be healthy but for one of the Cordons.
	Cordoned int      `json:"cordoned,omitempty"`
	Cordons  []Cordon `json:"cordons,omitempty"`
	// Allocated counts the cards that claims and limits hold. It is nil if it could not be checked.
	Allocated *int   `json:"allocated"`
	Cause     string `json:"cause,omitempty"`
	Fix       string `json:"fix,omitempty"`
}

// Cordon keeps new holders off a device, or off the whole node if Device is empty.
type Cordon struct {
	Device string `json:"device,omitempty"`
	Reason string `json:"reason"`
}

func cordonsOf(set cordon.Set) (all []Cordon) {
	if set.Node != "" {
		all = append(all, Cordon{Reason: set.Node})
	}
	for _, name := range set.Names() {
		all = append(all, Cordon{name, set.Devices[name]})
	}
	return all
}

// Failed reports whether the pod waits, was refused or holds a failed device or, without a pod, a node is not ready.
func (c Cluster) Failed() bool {
	if c.Pod != nil {
		return c.Pod.Waiting || c.Pod.Refused || len(c.Pod.Faults) > 0 || slices.ContainsFunc(c.Pod.Cards, Card.failed)
	}
	return slices.ContainsFunc(c.Nodes, func(n Row) bool { return n.State == NotReady })
}

// Describe reads the cluster.
func Describe(ctx context.Context, sources readiness.Sources, options Options) (Cluster, error) {
	inv := newInventory(sources)
	if err := inv.readInstall(ctx, options); err != nil {
		return Cluster{}, err
	}
	var question *podQuestion
	if options.Pod.Name != "" {
		var err error
		if question, err = askAbout(ctx, inv, options.Pod); err != nil {
			return Cluster{}, err
		}
		question.watchCards(ctx, options)
	}
	// Whoever may read a pod can ask about it, as far as the answer does not depend on the nodes.
	needsNodes := question == nil || question.placement != nil
	if needsNodes || !options.PodOnly {
		if err := inv.gather(ctx, options.PluginNamespace, question); err != nil {
			if needsNodes || inv.optional(err) != nil {
				return Cluster{}, err
			}
			inv.nodes = nil
		}
	}
	now := time.Now()
	cluster := Cluster{Nodes: []Row{}, NotChecked: inv.notChecked}
	for _, node := range inv.nodes {
		row := inv.row(node, now)
		if question != nil {
			question.consider(node, row)
		}
		if row.State == NoDevices && !options.All {
			cluster.Omitted++
		} else {
			cluster.Nodes = append(cluster.Nodes, row)
		}
	}
	slices.SortFunc(cluster.Nodes, func(a, b Row) int {
		return cmp.Or(slices.Index(worstFirst, a.State)-slices.Index(worstFirst, b.State), natural.Compare(a.Name, b.Name))
	})
	if question != nil {
		cluster.Pod = question.answer()
	}
	return cluster, nil
}

func (inv *inventory) row(node readiness.NodeSummary, now time.Time) Row {
	facts := inv.facts(node)
	v := readiness.Judge(facts, now)
	if holdup, found := node.Holdup(); found && v.Ready {
		v = v.HeldUp(holdup)
	}
	row := Row{
		Name: node.Name, State: NotReady, Reason: v.Reason, Tainted: node.Tainted(), API: v.API,
		Published: v.Published, Healthy: v.Healthy, Cause: v.Cause, Fix: v.Fix,
		Cordoned: v.Cordoned, Cordons: cordonsOf(node.Cordons),
	}
	if node.Gated() && v.Reason != readiness.InvalidExpectation {
		row.Expected = &v.Expected
	}
	row.Allocated = inv.allocated(facts, v)
	// The controller reads no claims, so the verdict cannot know why such a node's cards have left allocatable.
	switched := facts.Rule().On(node.ModeLabel) == api.DevicePlugin && len(inv.claims[node.Name]) > 0
	if switched && v.Healthy+v.Cordoned < v.Published {
		row.Cause += "; claims hold its cards, which it offers to limits after the last of them ends"
	}
	// Without a gate, nobody has said that the node should have devices.
	idle := v.Reason == readiness.NoDevices || v.Reason == readiness.NodeNotReady || len(inv.plugins[node.Name]) == 0 && v.Passing
	stranded, rescue := inv.stranded(facts)
	switch {
	case stranded != "":
		row.Reason, row.Cause, row.Fix = readiness.PluginMissing, stranded, rescue
	case !node.Gated() && v.Published == 0 && idle && len(inv.holdersOn(node.Name)) == 0:
		row.State, row.Reason, row.Cause, row.Fix = NoDevices, "", "", ""
	case !v.Ready:
	case inv.lacksClass(node.Name):
		row.Reason, row.Cause = DeviceClassMissing, "no DeviceClass selects its cards, so no claim can get one"
		row.Fix = "restore the DeviceClasses with helm upgrade, or by applying the manifest again"
	case v.Cause != "":
		row.State = Degraded
	case node.Down != "":
		row.State, row.Cause = Degraded, "the node is not Ready: "+node.Down
	case node.Tainted():
		row.State, row.Cause = Degraded, "its devices are ready, but it still has the taint "+api.GateTaint
		row.Fix = "check that fabricwire's controller runs; nothing else removes the taint"
	default:
		row.State = Ready
	}
	return row
}
