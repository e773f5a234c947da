package readiness

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/taintrule"
	"github.com/fabricwire/fabricwire/internal/node/report"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// The reasons that the cluster can see for itself. A node's own report gives
// others, such as EFAInstallerFailed.
const (
	DevicesReady       = "DevicesReady"
	InvalidExpectation = "InvalidExpectation"
	NodeNotReady       = "NodeNotReady"
	PluginMissing      = "PluginMissing"
	PluginFailing      = "PluginFailing"
	PluginStarting     = "PluginStarting"
	NothingPublished   = "NothingPublished"
	NoDevices          = "NoDevices"
	TooFewDevices      = "TooFewDevices"
	UnhealthyDevices   = "UnhealthyDevices"
	DevicesTainted     = "DevicesTainted"
	DevicesCordoned    = "DevicesCordoned"
)

const (
	doctorFix    = "run fabricwire doctor on the node"
	fixSeparator = ". Fix: "
)

// Facts are all that the cluster knows of one node.
type Facts struct {
	Node       NodeSummary
	Slices     []Slice
	Plugins    []Plugin
	Reports    []report.Report
	DaemonSets []DaemonSet
	// TaintRules may include those of other nodes.
	TaintRules []taintrule.Rule
	// InstalledRule stands in for the Rule of a plugin whose pod is not known.
	InstalledRule api.ModeRule
	// Blind is true for a reader who may not see Plugins or DaemonSets.
	Blind bool
	// Warnings returns those about a pod or a DaemonSet.
	Warnings func(types.UID) []Warning
}

// Verdict is the judgement of one node.
type Verdict struct {
	Ready  bool
	Reason string
	// Cause says what is wrong. A ready node can have one too.
	Cause, Fix string
	// API is what the node offers now. It is empty if that is nothing.
	API api.Mode
	// Expected is meaningless if the reason is InvalidExpectation.
	Expected, Published, Healthy int
	// Cordoned counts the published cards that would be healthy but for a cordon.
	Cordoned int
	// Verified says how the node passed its test with real traffic when it was new, if it had one.
	Verified string
	// Passing is true for what a healthy node also goes through when its plugin
	// or its kubelet restarts.
	Passing bool
	// Lag is how much longer than the restart itself a Passing verdict can last.
	Lag time.Duration
}

// Count compares the healthy devices with those expected.
func (v Verdict) Count() string {
	count := fmt.Sprintf("%s, %d expected", text.Count(v.Healthy, "healthy device"), v.Expected)
	if v.Verified != "" {
		count += " (" + v.Verified + ")"
	}
	return count
}

// Message is the verdict in a sentence or two.
func (v Verdict) Message() string {
	message := v.Cause
	if v.Reason != InvalidExpectation {
		message = v.Count()
		if v.Cause != "" {
			message += ": " + v.Cause
		}
	}
	if v.Fix != "" {
		message += fixSeparator + v.Fix
	}
	return message
}

// Judge finds a node ready if it offers enough healthy devices. Everything else
// in the facts serves to explain.
func Judge(f Facts, now time.Time) Verdict {
	cards := countCards(f.Node, f.Slices, f.Rule())
	reports, degraded := splitDegraded(f.liveReports(now), cards)
	return judgeNode(f, cards, reports).withDegraded(degraded, f.Node, cards).withCordons(f.Node, cards).withRules(f.ruledOut())
}

// Deliberate reports whether the node would be ready, had an administrator not taken devices out of service.
func (v Verdict) Deliberate() bool { return v.Reason == DevicesTainted || v.Reason == DevicesCordoned }

// judgeNode goes by the node's own state, whatever cordons and DeviceTaintRules there are.
func judgeNode(f Facts, cards count, reports []report.Report) Verdict {
	rule := f.Rule()
	v := Verdict{API: cards.offers, Published: cards.published, Healthy: cards.healthy, Lag: cards.lag}
	var err error
	if v.Expected, err = f.Node.Expectation(); err == nil && f.Node.expectsAllAttached() {
		mode := rule.On(f.Node.ModeLabel)
		v.Expected, err = attached(f.Node, cards, mode)
		if err != nil && mode != api.DRA {
			// The kubelet's capacity comes later than the slices.
			v.Passing, v.Lag = true, statusLag
		}
	}
	if err != nil {
		return v.because(InvalidExpectation, err.Error(), "set the label to the number of devices that the node was launched with")
	}
	v.Ready = v.Healthy >= v.Expected && !cards.partial || v.Expected == 0

	plugin, hasPlugin := f.plugin()
	switch {
	case v.Ready:
		v = v.devices(cards, reports)
		v.Reason = DevicesReady
		return v
	case f.Node.Down != "":
		fix := "repair the node first"
		if f.Node.Tainted() {
			fix += "; if it waits for its network, let the CNI's pods tolerate the taint " + api.GateTaint
		}
		return v.because(NodeNotReady, "the node is not Ready: "+f.Node.Down, fix)
	case plugin.Trouble != "" && (plugin.Started.IsZero() || len(reports) == 0):
		trouble, fix, _ := strings.Cut(plugin.Trouble, fixSeparator)
		return v.because(PluginFailing, "plugin pod "+plugin.Name+" does not run: "+trouble,
			cmp.Or(fix, fmt.Sprintf("see kubectl -n %s describe pod %s", plugin.Namespace, plugin.Name)))
	case len(reports) > 0, cards.hasSlices && !cards.partial && !cards.byKubelet:
		return v.devices(cards, reports)
	}

	v.Passing = true
	switch {
	case cards.partial:
		return v.because(NothingPublished, "the plugin has published only some of its ResourceSlices", "see the plugin's log")
	case hasPlugin && plugin.Started.IsZero():
		return v.because(PluginStarting, "plugin pod "+plugin.Name+" has not started yet", "")
	case cards.byKubelet && (hasPlugin || v.Healthy > 0):
		// The kubelet marks every device unhealthy while their plugin is away.
		v.Passing = v.Healthy == 0 || !cards.gapIsFault
		return v.devices(cards, nil)
	case plugin.Ready && rule.On(f.Node.ModeLabel) == api.DevicePlugin:
		// In this mode there is no empty slice with which to say that the node has no devices.
		return v.devices(cards, nil)
	case hasPlugin:
		return v.because(NothingPublished, "plugin pod "+plugin.Name+" runs, but has published nothing",
			fmt.Sprintf("see kubectl -n %s exec %s -- fabricwire doctor", plugin.Namespace, plugin.Name))
	}
	return f.missingPlugin(v)
}

func (v Verdict) because(reason, cause, fix string) Verdict {
	v.Reason, v.Cause, v.Fix = reason, cause, fix
	return v
}

// also adds to the cause. The fix counts only if there is none yet.
func (v Verdict) also(cause, fix string) Verdict {
	if v.Cause != "" {
		v.Cause += "; "
	}
	v.Cause, v.Fix = v.Cause+cause, cmp.Or(v.Fix, fix)
	return v
}

// without takes sound cards out of the count. The reason is for a node that was ready with them.
func (v Verdict) without(cards int, reason, cause, fix string) Verdict {
	v = v.also(cause, fix)
	v.Healthy -= cards
	if v.Ready && v.Healthy < v.Expected {
		v.Ready, v.Reason, v.Fix = false, reason, fix
	}
	return v
}

// devices explains what is wrong with the devices of a node whose plugin works.
func (v Verdict) devices(cards count, reports []report.Report) Verdict {
	if len(reports) > 0 {
		var causes []string
		faults := slices.Clone(cards.faults)
		for _, r := range reports[:min(len(reports), 3)] {
			causes = append(causes, r.Code+": "+strings.TrimSuffix(r.Message, "."))
			faults = slices.DeleteFunc(faults, func(f Fault) bool { return f.Code == r.Code })
		}
		if len(faults) > 0 {
			causes = append(causes, describe(faults))
		}
		return v.because(report.Reason(reports[0].Code), strings.Join(causes, "; "), cmp.Or(reports[0].Fix, doctorFix))
	}
	switch {
	case len(cards.faults) > 0:
		return v.because(UnhealthyDevices, describe(cards.faults), doctorFix)
	case v.Healthy < v.Published && cards.gapIsFault:
		return v.because(UnhealthyDevices, "the kubelet counts "+text.Count(v.Published-v.Healthy, "unhealthy device"), doctorFix)
	case v.Ready:
		return v
	case v.Healthy < v.Published:
		return v.because(UnhealthyDevices,
			fmt.Sprintf("the kubelet offers %d of %d, and no ResourceSlice has the rest", v.Healthy, v.Published),
			"wait half a minute if the plugin has just restarted or changed its API; otherwise "+doctorFix)
	case v.Published == 0:
		return v.because(NoDevices, "the plugin offers no RDMA device", "launch the node with EFA or another RDMA interface; if it has one, "+doctorFix)
	}
	return v.because(TooFewDevices, fmt.Sprintf("the plugin offers only %d of %d", v.Published, v.Expected),
		"launch the node with all its interfaces, or lower the label "+api.ExpectedLabel+
			"; an excluded card, or one whose port has never been up, does not count, so if it has them all, "+doctorFix)
}

// plugin picks the pod that speaks for the node. A surge update has two.
func (f Facts) plugin() (Plugin, bool) {
	var staying []Plugin
	for _, p := range f.Plugins {
		if p.Leaving {
			continue
		}
		if p.Trouble == "" && p.Started.IsZero() {
			p.Trouble = latest(f.Warnings(p.UID))
		}
		staying = append(staying, p)
	}
	if len(staying) == 0 {
		return Plugin{}, false
	}
	rank := func(p Plugin) int {
		return slices.Index([]bool{p.Trouble == "" && !p.Started.IsZero(), p.Trouble != "", true}, true)
	}
	return slices.MinFunc(staying, func(a, b Plugin) int {
		return cmp.Or(rank(a)-rank(b), strings.Compare(a.Name, b.Name))
	}), true
}

// deepest lists the codes that cause other findings, deepest first.
var deepest = []string{"kubelet-not-registered", "efa-installer-failed", "driver-not-bound", "uverbs-missing"}

// liveReports leaves out what an earlier run of the plugin reported: a node
// that was repaired by a reboot has nobody to take its reports back.
func (f Facts) liveReports(now time.Time) []report.Report {
	var since time.Time
	for _, p := range f.Plugins {
		if !p.Started.IsZero() && (since.IsZero() || p.Started.Before(since)) {
			since = p.Started
		}
	}
	reports := slices.DeleteFunc(slices.Clone(f.Reports), func(r report.Report) bool { return !r.Live(now) || r.Renewed.Before(since) })
	depth := func(r report.Report) uint { return uint(slices.Index(deepest, r.Code)) } // absent sorts last
	slices.SortFunc(reports, func(a, b report.Report) int {
		return cmp.Or(cmp.Compare(depth(a), depth(b)), strings.Compare(a.Code, b.Code))
	})
	return reports
}

// LacksPlugin reports whether the node is known to have no plugin pod, or only one that is being deleted.
func (f Facts) LacksPlugin() bool {
	_, found := f.plugin()
	return !found && !f.Blind
}

// WhyNoPlugin explains a node that LacksPlugin.
func (f Facts) WhyNoPlugin() (cause, fix string) {
	v := f.missingPlugin(Verdict{})
	return v.Cause, v.Fix
}

func (f Facts) missingPlugin(v Verdict) Verdict {
	if f.Blind {
		return v.because(NothingPublished, "the node offers no healthy device, and its plugin pod was not checked", "see the node's condition "+string(api.FabricReady))
	}
	if len(f.DaemonSets) == 0 {
		return v.because(PluginMissing, "no plugin pod is on the node, and no DaemonSet of plugins was found", "install fabricwire's chart")
	}
	var whys []string
	for _, set := range f.DaemonSets {
		whys = append(whys, set.whyNoPod(f.Node, f.Warnings(set.UID)))
	}
	slices.Sort(whys)
	return v.because(PluginMissing, "no plugin pod is on the node: "+strings.Join(whys, "; "), "let the DaemonSet run on this node")
}
