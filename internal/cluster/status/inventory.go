package status

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/taintrule"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/node/report"
	"github.com/fabricwire/fabricwire/internal/output/natural"
)

// inventory is the cluster, reduced. Its maps are by node unless they say otherwise.
type inventory struct {
	sources readiness.Sources
	// classes are by name. They are nil if the user may not read them.
	classes map[string]*resourceapi.DeviceClass
	// selected has a filter for each class that may select the driver's devices.
	selected []cardFilter
	rule     api.ModeRule
	// resources gives the pool of each resource that limits can name. One without a name is any card.
	resources map[string]api.Pool

	nodes      []readiness.NodeSummary
	slices     map[string][]readiness.Slice
	plugins    map[string][]readiness.Plugin
	reports    map[string][]report.Report
	warnings   map[types.UID][]readiness.Warning
	daemonSets []readiness.DaemonSet
	blind      bool
	// taintRules has those that name no pool under "".
	taintRules map[string][]taintrule.Rule
	// cardKinds are the pairs of type and pool among the cards in a node's slices.
	cardKinds map[string][]api.Published
	// offers are a node's resources for limits, by name.
	offers map[string]map[string]offer
	// accelerators are the driver's devices that no column counts.
	accelerators map[string][]string
	// claims and limits give what each kind of holder has. Each is nil if the user may not read it.
	claims map[string]claimHoldings
	limits map[string]limitHoldings

	mu         sync.Mutex
	notChecked []string
}

func newInventory(sources readiness.Sources) *inventory {
	return &inventory{
		sources:      sources,
		accelerators: map[string][]string{},
		taintRules:   map[string][]taintrule.Rule{},
		cardKinds:    map[string][]api.Published{},
		offers:       map[string]map[string]offer{},
		slices:       map[string][]readiness.Slice{},
		plugins:      map[string][]readiness.Plugin{},
		reports:      map[string][]report.Report{},
		warnings:     map[types.UID][]readiness.Warning{},
	}
}

// gather reads each kind of object once, all at the same time but for the pods, of which the rest tells which matter.
// It shows the question, if there is one, what the inventory does not keep.
func (inv *inventory) gather(ctx context.Context, namespace string, question *podQuestion) error {
	reads := []func() error{
		func() error { return inv.readNodes(ctx, question) },
		func() error { return inv.readSlices(ctx, question) },
		func() error { return inv.optional(inv.readClaims(ctx)) },
		func() error { return inv.optional(inv.readPlugins(ctx, namespace)) },
		func() error { return inv.optional(inv.readReports(ctx)) },
		func() error { return inv.optional(inv.readTaintRules(ctx)) },
	}
	if err := together(reads); err != nil {
		return err
	}
	var holding []string
	for _, node := range inv.nodes {
		facts := inv.facts(node)
		if facts.LimitsMayHold() || mayStrandLimits(facts) || question != nil && question.needsPodsOf(node) {
			holding = append(holding, node.Name)
		}
	}
	err := inv.optional(inv.readLimits(ctx, holding))
	slices.Sort(inv.notChecked)
	return err
}

// together runs the reads at the same time. It returns only the first error, since a server that is away fails all alike.
func together(reads []func() error) error {
	errs := make([]error, len(reads))
	var reading sync.WaitGroup
	for i, read := range reads {
		reading.Go(func() { errs[i] = read() })
	}
	reading.Wait()
	return cmp.Or(errs...)
}

// optional lets the command go on without what the user may not read.
func (inv *inventory) optional(err error) error {
	if !apierrors.IsForbidden(err) {
		return err
	}
	inv.skip(err.Error())
	return nil
}

// skip notes what could not be checked.
func (inv *inventory) skip(why string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.notChecked = append(inv.notChecked, why)
}

func (inv *inventory) readNodes(ctx context.Context, question *podQuestion) error {
	_, err := inv.sources.Nodes().Each(ctx, func(node *corev1.Node) {
		inv.nodes = append(inv.nodes, inv.sources.Driver.NodeOf(node))
		inv.offers[node.Name] = inv.offersOf(node)
		if question != nil {
			question.seeNode(node)
		}
	})
	slices.SortFunc(inv.nodes, func(a, b readiness.NodeSummary) int { return natural.Compare(a.Name, b.Name) })
	return err
}

func (inv *inventory) readSlices(ctx context.Context, question *podQuestion) error {
	_, err := inv.sources.Slices("").Each(ctx, func(slice *resourceapi.ResourceSlice) {
		s := readiness.SliceOf(slice)
		inv.slices[s.Node] = append(inv.slices[s.Node], s)
		for _, entry := range slice.Spec.Devices {
			published := api.PublishedOf(entry)
			switch kind := (api.Published{Type: published.Type, Pool: published.Pool}); {
			case !published.IsCard():
				inv.accelerators[s.Node] = append(inv.accelerators[s.Node], entry.Name)
			case !slices.Contains(inv.cardKinds[s.Node], kind):
				inv.cardKinds[s.Node] = append(inv.cardKinds[s.Node], kind)
			}
		}
		if question != nil {
			question.seeSlice(s.Node, slice)
		}
	})
	if apierrors.IsNotFound(err) {
		return errors.Join(err, errors.New("the cluster does not serve resource.k8s.io/v1; fabricwire needs Kubernetes 1.34 or later"))
	}
	return err
}

func (inv *inventory) readTaintRules(ctx context.Context) error {
	_, err := inv.sources.TaintRules().Each(ctx, func(object *resourceapi.DeviceTaintRule) {
		if rule := inv.sources.Driver.TaintRuleOf(object); rule.Name != "" {
			inv.taintRules[rule.Node] = append(inv.taintRules[rule.Node], rule)
		}
	})
	return err
}

func (inv *inventory) readReports(ctx context.Context) error {
	_, err := inv.sources.Reports().Each(ctx, func(event *corev1.Event) {
		r := report.Of(event)
		inv.reports[r.Node] = append(inv.reports[r.Node], r)
	})
	return err
}

func (inv *inventory) readPlugins(ctx context.Context, namespace string) error {
	inv.blind = true
	var namespaces []string
	if namespace != "" {
		namespaces = []string{namespace}
	}
	_, err := inv.sources.DaemonSets(namespace).Each(ctx, func(set *appsv1.DaemonSet) {
		inv.daemonSets = append(inv.daemonSets, readiness.DaemonSetOf(set))
		if !slices.Contains(namespaces, set.Namespace) {
			namespaces = append(namespaces, set.Namespace)
		}
	})
	if err != nil {
		return err
	}
	for _, namespace := range namespaces {
		_, err := inv.sources.Plugins(namespace).Each(ctx, func(pod *corev1.Pod) {
			p := readiness.PluginOf(pod)
			inv.plugins[p.Node] = append(inv.plugins[p.Node], p)
		})
		if err != nil {
			return err
		}
		_, err = inv.sources.Warnings(namespace).Each(ctx, func(event *corev1.Event) {
			if w := readiness.WarningOf(event); w.Subject != "" {
				inv.warnings[w.Subject] = append(inv.warnings[w.Subject], w)
			}
		})
		if err := inv.optional(err); err != nil {
			return err
		}
	}
	inv.blind = false
	return nil
}

func (inv *inventory) facts(node readiness.NodeSummary) readiness.Facts {
	return readiness.Facts{
		Node:          node,
		Slices:        inv.slices[node.Name],
		Plugins:       inv.plugins[node.Name],
		Reports:       inv.reports[node.Name],
		DaemonSets:    inv.daemonSets,
		TaintRules:    slices.Concat(inv.taintRules[node.Name], inv.taintRules[""]),
		InstalledRule: inv.rule,
		Blind:         inv.blind,
		Warnings:      func(subject types.UID) []readiness.Warning { return inv.warnings[subject] },
	}
}
