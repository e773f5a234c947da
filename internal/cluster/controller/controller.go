// Package controller keeps each node's FabricReady condition and its start-up
// taint equal to the node's verdict. It is the only part that writes Nodes, and
// needs nothing but the API server.
package controller

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/api/taintrule"
	"github.com/fabricwire/fabricwire/internal/cluster/gate"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/node/report"
)

const (
	component = "fabricwire-controller"
	// workers bounds the requests in flight, in place of a rate limit.
	workers = 8
	// requestTimeout keeps a dead connection from holding a worker.
	requestTimeout = 30 * time.Second
)

// Options configure the controller.
type Options struct {
	// Namespace holds the plugin's pods and the leader's Lease.
	Namespace string
	// Grace is how long a restart of a plugin or kubelet may take before it
	// shows in a condition.
	Grace time.Duration
	// RetaintAfter is how long an open node must fail before it is tainted
	// again. Zero means never.
	RetaintAfter time.Duration
	// RetaintMax is how many nodes may be tainted again at one time, as a number
	// or a percentage of the gated nodes.
	RetaintMax intstr.IntOrString
	// Verify, unless it is nil, keeps a new node closed until it has passed a test with real traffic.
	Verify *gate.Options
}

// controller lives for one term as leader. Its clocks start with the term, so
// time in which nobody could watch the cluster never counts against a node.
type controller struct {
	Options
	sources  readiness.Sources
	access   *Access
	recorder record.EventRecorder
	// gate is nil unless new nodes are tested.
	gate  *gate.Gate
	queue workqueue.TypedRateLimitingInterface[string]
	// synced is set once the stores hold the whole cluster, and working once every node is in the queue.
	synced, working atomic.Bool

	nodes      store[readiness.NodeSummary]
	slices     store[readiness.Slice]
	plugins    store[readiness.Plugin]
	reports    store[report.Report]
	daemonSets store[readiness.DaemonSet]
	warnings   store[readiness.Warning]
	// taintRules are filed under their node, or under everyNode.
	taintRules store[taintrule.Rule]

	mu       sync.Mutex
	memories map[string]*memory
	// unlabelled are the nodes that were seen to lose their label.
	unlabelled map[string]bool
	budget     budget
}

func newController(sources readiness.Sources, options Options, access *Access) *controller {
	c := &controller{
		Options:    options,
		sources:    sources,
		access:     access,
		memories:   map[string]*memory{},
		unlabelled: map[string]bool{},
		budget:     newBudget(options.RetaintMax),
	}
	c.queue = workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](20*time.Millisecond, 30*time.Second),
		workqueue.TypedRateLimitingQueueConfig[string]{
			DelayingQueue: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{
				Queue: workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[string]{Queue: newLanes(c.laneOf)}),
			}),
		})
	c.nodes = newStore(c.access, c.sources.Nodes(), sources.Driver.NodeOf, func(n readiness.NodeSummary) string { return n.Name }, c.nodeChanged)
	c.slices = byNode(c, c.sources.Slices(""), readiness.SliceOf, func(s readiness.Slice) string { return s.Node })
	c.plugins = byNode(c, c.sources.Plugins(c.Namespace), readiness.PluginOf, func(p readiness.Plugin) string { return p.Node })
	c.reports = byNode(c, c.sources.Reports(), report.Of, func(r report.Report) string { return r.Node })
	c.daemonSets = newStore(c.access, c.sources.DaemonSets(c.Namespace), readiness.DaemonSetOf,
		func(d readiness.DaemonSet) string { return string(d.UID) },
		func(_, _ *readiness.DaemonSet) { c.queue.Add(unreadyNodes) })
	c.warnings = newStore(c.access, c.sources.Warnings(c.Namespace), readiness.WarningOf,
		func(w readiness.Warning) string { return string(w.Subject) },
		func(_, _ *readiness.Warning) { c.queue.AddAfter(unreadyNodes, time.Second) })
	c.taintRules = newStore(c.access, c.sources.TaintRules(), sources.Driver.TaintRuleOf, scopeOf, c.taintRuleChanged)
	if options.Verify != nil {
		c.gate = gate.New(*options.Verify, gate.Cluster{Sources: sources, Facts: c.allFacts, Changed: c.enqueue})
	}
	return c
}

// everyNode is the key of the rules that name no pool. No node can have this name.
const everyNode = "*"

// scopeOf returns "" for a rule that has no bearing on the driver.
func scopeOf(rule taintrule.Rule) string {
	if rule.Name == "" {
		return ""
	}
	return cmp.Or(rule.Node, everyNode)
}

func (c *controller) taintRuleChanged(before, after *taintrule.Rule) {
	for _, rule := range []*taintrule.Rule{before, after} {
		switch {
		case rule == nil || rule.Name == "":
		case rule.Node != "":
			c.enqueue(rule.Node)
		default:
			for _, name := range c.nodes.indexer.ListKeys() {
				c.enqueue(name)
			}
		}
	}
}

// unreadyNodes is a queue item that stands for every node that is not ready. No
// node can have this name.
const unreadyNodes = "*"

// byNode makes a store whose every change has its node judged again.
func byNode[O object, T any](c *controller, source readiness.Source[O], reduce func(O) T, node func(T) string) store[T] {
	return newStore(c.access, source, reduce, node, func(before, after *T) {
		for _, value := range []*T{before, after} {
			if value != nil {
				c.enqueue(node(*value))
			}
		}
	})
}

func (c *controller) nodeChanged(before, after *readiness.NodeSummary) {
	name := cmp.Or(after, before).Name
	c.mu.Lock()
	c.budget.observe(before, after)
	if after == nil || after.Labelled || after.Tainted() || !after.Gated() {
		delete(c.unlabelled, name)
	} else if before != nil && before.Labelled {
		c.unlabelled[name] = true
	}
	c.mu.Unlock()
	c.enqueue(name)
}

// enqueue ignores the first lists, since a node's lane is known only when all of them are in.
func (c *controller) enqueue(name string) {
	if c.synced.Load() {
		c.queue.Add(name)
	}
}

func (c *controller) laneOf(name string) lane {
	found := c.nodes.get(name)
	switch {
	case len(found) == 0 || !found[0].Tainted() || !readiness.Judge(c.facts(found[0]), time.Now()).Ready:
		return ordinary
	case c.working.Load():
		return justReady
	}
	return foundReady
}

// run works until ctx ends.
func (c *controller) run(ctx context.Context) {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	defer broadcaster.Shutdown()
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: c.sources.Client.CoreV1().Events("")})
	c.recorder = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: component})

	var running sync.WaitGroup
	defer running.Wait()
	defer c.queue.ShutDown()
	var synced []cache.InformerSynced
	for _, informer := range []cache.Controller{
		c.nodes.informer, c.slices.informer, c.plugins.informer, c.reports.informer, c.daemonSets.informer, c.warnings.informer,
		c.taintRules.informer,
	} {
		running.Go(func() { informer.RunWithContext(ctx) })
		synced = append(synced, informer.HasSynced)
	}
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return
	}
	c.synced.Store(true)
	names := c.nodes.indexer.ListKeys()
	for _, name := range names {
		c.queue.Add(name)
	}
	c.working.Store(true)
	klog.FromContext(ctx).Info("Judging nodes", "nodes", len(names))
	if c.gate != nil {
		running.Go(func() { c.gate.Run(ctx) })
	}
	for range workers {
		running.Go(func() {
			for c.work(ctx) {
			}
		})
	}
	<-ctx.Done()
}

func (c *controller) work(ctx context.Context) bool {
	name, stopped := c.queue.Get()
	if stopped || ctx.Err() != nil {
		return false
	}
	defer c.queue.Done(name)
	if name == unreadyNodes {
		for _, node := range c.nodes.all() {
			if node.Gated() && node.Condition.Status != corev1.ConditionTrue {
				c.queue.Add(node.Name)
			}
		}
		return true
	}
	requestCtx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := c.reconcile(requestCtx, name)
	if err == nil || apierrors.IsNotFound(err) {
		c.queue.Forget(name)
		return true
	}
	if !apierrors.IsConflict(err) && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Could not update the node; will try again", "node", name)
	}
	c.queue.AddRateLimited(name)
	return true
}

func (c *controller) allFacts() []readiness.Facts {
	nodes := c.nodes.all()
	all := make([]readiness.Facts, len(nodes))
	for i, node := range nodes {
		all[i] = c.facts(node)
	}
	return all
}

func (c *controller) facts(node readiness.NodeSummary) readiness.Facts {
	return readiness.Facts{
		Node:       node,
		Slices:     c.slices.get(node.Name),
		Plugins:    c.plugins.get(node.Name),
		Reports:    c.reports.get(node.Name),
		DaemonSets: c.daemonSets.all(),
		TaintRules: append(c.taintRules.get(node.Name), c.taintRules.get(everyNode)...),
		Warnings:   func(subject types.UID) []readiness.Warning { return c.warnings.get(string(subject)) },
	}
}
