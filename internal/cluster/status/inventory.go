package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	manifest "github.com/fabricwire/fabricwire/internal/manifest/claim"
	"github.com/fabricwire/fabricwire/internal/node/report"
	"github.com/fabricwire/fabricwire/internal/output/natural"
)

// inventory is the cluster, reduced. Its maps are by node unless they say otherwise.
type inventory struct {
	sources    readiness.Sources
	nodes      []readiness.Node
	slices     map[string][]readiness.Slice
	plugins    map[string][]readiness.Plugin
	reports    map[string][]report.Report
	warnings   map[types.UID][]readiness.Warning
	daemonSets []readiness.DaemonSet
	blind      bool
	// accelerators are the driver's devices that no column counts.
	accelerators map[string][]string
	// holders gives what claims hold, and requested what pods
	// ask of a device plugin. Each is nil if the user may not read it.
	holders   map[string]holdings
	requested map[string]int

	mu         sync.Mutex
	notChecked []string
}

// holdings are a node's allocated devices, by name.
type holdings map[string]holding

type holding struct {
	// claim is one of those that hold the device.
	claim  string
	shares int64
}

// gather reads each kind of object once, all at the same time. It shows the
// question, if there is one, what the inventory does not keep.
func gather(ctx context.Context, sources readiness.Sources, namespace string, question *podQuestion) (*inventory, error) {
	inv := &inventory{
		sources:      sources,
		accelerators: map[string][]string{},
		slices:       map[string][]readiness.Slice{},
		plugins:      map[string][]readiness.Plugin{},
		reports:      map[string][]report.Report{},
		warnings:     map[types.UID][]readiness.Warning{},
	}
	reads := []func() error{
		func() error { return inv.readNodes(ctx, question) },
		func() error { return inv.readSlices(ctx, question) },
		func() error { return inv.optional(inv.readClaims(ctx)) },
		func() error { return inv.optional(inv.readPlugins(ctx, namespace)) },
		func() error { return inv.optional(inv.readReports(ctx)) },
	}
	errs := make([]error, len(reads))
	var reading sync.WaitGroup
	for i, read := range reads {
		reading.Go(func() { errs[i] = read() })
	}
	reading.Wait()
	// A server that is away fails them all alike.
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return nil, errs[i]
	}
	slices.Sort(inv.notChecked)
	return inv, nil
}

// optional lets the command go on without what the user may not read.
func (inv *inventory) optional(err error) error {
	if !apierrors.IsForbidden(err) {
		return err
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.notChecked = append(inv.notChecked, err.Error())
	return nil
}

func (inv *inventory) readNodes(ctx context.Context, question *podQuestion) error {
	_, err := inv.sources.Nodes().Each(ctx, func(node *corev1.Node) {
		inv.nodes = append(inv.nodes, inv.sources.Driver.NodeOf(node))
		if question != nil {
			question.seeNode(node)
		}
	})
	slices.SortFunc(inv.nodes, func(a, b readiness.Node) int { return natural.Compare(a.Name, b.Name) })
	if err != nil || !slices.ContainsFunc(inv.nodes, func(n readiness.Node) bool { return n.Capacity > 0 }) {
		return err
	}
	return inv.optional(inv.readRequests(ctx))
}

// readRequests is the costly read, and only device plugin mode needs it.
func (inv *inventory) readRequests(ctx context.Context) error {
	requested := map[string]int{}
	const placed = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
	_, err := readiness.Select[*corev1.Pod]("all pods", inv.sources.Client.CoreV1().Pods(""), "", placed).Each(ctx, func(pod *corev1.Pod) {
		requested[pod.Spec.NodeName] += inv.sources.Driver.Count(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}))
	})
	// The device plugin gives out the least shared cards first.
	for _, node := range inv.nodes {
		if inv.sources.Driver.Shares > 1 {
			requested[node.Name] = min(requested[node.Name], node.Capacity)
		}
	}
	if err == nil {
		inv.requested = requested
	}
	return err
}

func (inv *inventory) readSlices(ctx context.Context, question *podQuestion) error {
	_, err := inv.sources.Slices("").Each(ctx, func(slice *resourceapi.ResourceSlice) {
		s := readiness.SliceOf(slice)
		inv.slices[s.Node] = append(inv.slices[s.Node], s)
		for _, device := range slice.Spec.Devices {
			if !readiness.IsFabric(device) {
				inv.accelerators[s.Node] = append(inv.accelerators[s.Node], device.Name)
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

func (inv *inventory) readClaims(ctx context.Context) error {
	holders := map[string]holdings{}
	claims := readiness.Select[*resourceapi.ResourceClaim]("ResourceClaims", inv.sources.Client.ResourceV1().ResourceClaims(""), "", "")
	_, err := claims.Each(ctx, func(claim *resourceapi.ResourceClaim) {
		if claim.Status.Allocation == nil {
			return
		}
		name := fmt.Sprintf("%s/%s", claim.Namespace, claim.Name)
		for _, result := range claim.Status.Allocation.Devices.Results {
			if result.Driver != inv.sources.Driver.Name || ptr.Deref(result.AdminAccess, false) {
				continue
			}
			// A pool has its node's name.
			if holders[result.Pool] == nil {
				holders[result.Pool] = holdings{}
			}
			taken := result.ConsumedCapacity[manifest.SharesCapacity]
			holders[result.Pool][result.Device] = holding{name, holders[result.Pool][result.Device].shares + taken.Value()}
		}
	})
	if err == nil {
		inv.holders = holders
	}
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

// allocated counts the node's fabric devices that claims hold.
func (inv *inventory) allocated(node string) int {
	count := len(inv.holders[node])
	for _, name := range inv.accelerators[node] {
		if _, held := inv.holders[node][name]; held {
			count--
		}
	}
	return count
}

func (inv *inventory) facts(node readiness.Node) readiness.Facts {
	return readiness.Facts{
		Node:       node,
		Slices:     inv.slices[node.Name],
		Plugins:    inv.plugins[node.Name],
		Reports:    inv.reports[node.Name],
		DaemonSets: inv.daemonSets,
		Blind:      inv.blind,
		Warnings:   func(subject types.UID) []readiness.Warning { return inv.warnings[subject] },
	}
}
