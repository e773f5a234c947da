// Package upgrade tests that running pods outlast an upgrade from each past release, and a change of API.
package upgrade

import (
	"fmt"
	"slices"
	"testing"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/test/lab"
)

// cards is the number of EFAs on each node.
const cards = 32

var version = lab.KubernetesFlag()

// options turn on what serves a limit through DRA, which 1.34 has only behind a gate.
func options(t *testing.T) lab.Options {
	opts := version(t)
	if opts.Kubernetes == "1.34" {
		opts.FeatureGates = []string{"DRAExtendedResource=true"}
	}
	return opts
}

// target is what an upgrade asks for.
type target struct {
	name string
	// kept are the values that both the release and the upgrade get.
	kept string
	// labelledIdle is what the node with the label for the device plugin offers once it has no holder.
	labelledIdle lab.Offer
}

func TestUpgrade(t *testing.T) {
	targets := []target{{name: "to defaults", labelledIdle: lab.Offer{Claims: cards, Limits: cards}}}
	if lab.Full() {
		targets = append(targets,
			target{name: "keeping apiByNodeLabel", kept: "apiByNodeLabel: true", labelledIdle: lab.Offer{Limits: cards}},
			// Here a container that restarts has no CDI spec to go by, and the new plugin must find its cards.
			target{name: "keeping NRI injection", kept: "inject: nri", labelledIdle: lab.Offer{Claims: cards, Limits: cards}})
	}
	for _, release := range lab.PastReleases {
		for _, to := range targets {
			t.Run(release.Name+" "+to.name, func(t *testing.T) {
				opts := options(t)
				opts.PastRelease = release
				lab.Run(t, opts, func(t *testing.T, l *lab.Lab) { upgrade(t, l, to) })
			})
		}
	}
}

func upgrade(t *testing.T, l *lab.Lab, to target) {
	dra, labelled := l.Node(t, lab.NodeName), l.AddNode(t, "labelled", l.Options.Machine)
	labelled.Label(t, api.ModeLabel, string(api.DevicePlugin))
	for _, n := range l.Nodes() {
		n.Label(t, api.ExpectedLabel, fmt.Sprint(cards))
	}
	settled := func(t *testing.T) {
		t.Helper()
		dra.WaitForOffer(t, lab.Offer{Claims: cards})
		labelled.WaitForOffer(t, lab.Offer{Limits: cards})
		for _, n := range l.Nodes() {
			n.WaitUntilHealthy(t, cards)
		}
	}
	l.InstallPastRelease(t, lab.DefaultValues(t), "{api: dra, apiByNodeLabel: true}", to.kept)
	settled(t)

	ns := l.Namespace(t)
	l.Create(t, lab.Claim(ns, "claim", lab.Request("efa", lab.EFAClass, 4)))
	claim := hold(t, l, dra.Select(lab.Pod(ns, "claim", "claim")))
	viaDRA := holdThroughDRA(t, l, dra, ns, claim.cards...)
	viaPlugin := hold(t, l, labelled.Select(lab.LimitPod(ns, "via-plugin", 4)))
	holders := []holder{claim, viaDRA, viaPlugin}
	stopWatching := offersNoLimits(t, dra)
	younger := dra.Select(lab.LimitPod(ns, "younger", 4))

	step(t, "the upgrade disturbs no holder", func(t *testing.T) {
		before := identities(t, l)
		runUpgradeSteps(t, l, "create")
		l.Install(t, lab.DefaultValues(t), to.kept)
		l.Kubectl(t, "auth", "can-i", "watch", "pods", "--all-namespaces", "--as=system:serviceaccount:"+lab.DriverNamespace+":"+lab.Release+"-node")
		runUpgradeSteps(t, l, "delete")
		if after := identities(t, l); after != before {
			t.Errorf("the upgrade made\n%s\nof\n%s", after, before)
		}
		for _, n := range l.Nodes() {
			waitForReport(t, l, n)
		}
		settled(t)
		l.Create(t, younger)
		l.WaitUnschedulable(t, younger)
		undisturbed(t, l, holders...)
	})
	step(t, "nor does a restart of each kubelet", func(t *testing.T) {
		for _, n := range l.Nodes() {
			restartKubelet(t, l, n, ns)
		}
		settled(t)
		undisturbed(t, l, holders...)
	})
	step(t, "new pods get the other cards", func(t *testing.T) {
		limit, claiming := lab.LimitPod(ns, "new-limit", cards-4), lab.Pod(ns, "new-claim", "new-claim")
		l.Create(t, limit, lab.Claim(ns, "new-claim", lab.Request("efa", lab.EFAClass, 4)), claiming)
		l.Cards(t, limit, cards-4, viaPlugin.cards...)
		l.Cards(t, claiming, 4, slices.Concat(claim.cards, viaDRA.cards)...)
		l.DeletePods(t, limit, claiming)
		undisturbed(t, l, holders...)
	})
	// This follows the kubelets' restart, since that of 1.34 fails a pod whose container has restarted before.
	step(t, "containers restart with the same cards", func(t *testing.T) { restartWithSameCards(t, l, holders...) })
	step(t, "the holders finish, and the younger pod gets their cards", func(t *testing.T) {
		l.DeletePods(t, claim.pod, viaPlugin.pod)
		stillWaits(t, l, younger)
		stopWatching()
		l.DeletePods(t, viaDRA.pod)
		l.Cards(t, younger, 4)
		labelled.WaitForOffer(t, to.labelledIdle)
		for _, n := range l.Nodes() {
			n.WaitUntilHealthy(t, cards)
		}
	})
}

// A kubelet that restarts counts a pod that got its limit through DRA against the device plugin's cards.
func TestSwitchFromDRAToDevicePlugin(t *testing.T) {
	lab.Run(t, options(t), func(t *testing.T, l *lab.Lab) {
		n := l.Node(t, lab.NodeName)
		l.Install(t, lab.DefaultValues(t), "api: dra")
		n.WaitForOffer(t, lab.Offer{Claims: cards})
		ns := l.Namespace(t)
		viaDRA := holdThroughDRA(t, l, n, ns)
		stopWatching := offersNoLimits(t, n)

		l.Install(t, lab.DefaultValues(t), "api: device-plugin")
		waitForReport(t, l, n)
		n.WaitForOffer(t, lab.Offer{})
		// It would fit beside the holder, and be the one that the kubelet kills.
		younger := lab.LimitPod(ns, "younger", cards-4)
		l.Create(t, younger)
		l.WaitUnschedulable(t, younger)

		restartKubelet(t, l, n, ns)
		undisturbed(t, l, viaDRA)
		restartWithSameCards(t, l, viaDRA)
		stillWaits(t, l, younger)
		stopWatching()

		l.DeletePods(t, viaDRA.pod)
		l.Cards(t, younger, cards-4)
		n.WaitForOffer(t, lab.Offer{Limits: cards})
	})
}

// step runs a subtest that the later ones build on.
func step(t *testing.T, name string, body func(t *testing.T)) {
	t.Helper()
	if !t.Run(name, body) {
		t.FailNow()
	}
}

// identities lists the objects that users' own selectors, bindings and scripts may name.
func identities(t *testing.T, l *lab.Lab) string {
	t.Helper()
	const node, controller = lab.Release + "-node", lab.Release + "-controller"
	return l.Kubectl(t, "get", "--namespace", lab.DriverNamespace, "daemonset/"+node, "deployment/"+controller,
		"serviceaccount/"+node, "serviceaccount/"+controller, "clusterrole/"+node, "clusterrole/"+controller,
		"--output=custom-columns=NAME:.metadata.name,UID:.metadata.uid,SELECTOR:.spec.selector")
}
