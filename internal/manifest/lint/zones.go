package lint

import (
	"cmp"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

var severalZones = newRule("several-zones", finding.Warning,
	"add a nodeSelector or a required podAffinity on topology.kubernetes.io/zone; or ignore this, if all your EFA nodes are in one zone")

// zoneLabel matches the node labels whose every value lies in one zone. A node group with EFAs has one subnet.
var zoneLabel = regexp.MustCompile(
	`/(?:zone|zone-id|hostname|nodegroup|nodegroup-name|instance-group-name|capacity-reservation-id|ultraserver-id|gpu\.clique|network-node-layer-\d)$|placement-group`)

var zoneName = regexp.MustCompile(`kubernetes\.io/zone$`)

// checkZones looks at the pods of one workload that have EFAs.
func (l *linter) checkZones(pods []*workload.Pod) {
	if len(pods) == 0 || len(pods) == 1 && !hasPeers(pods[0]) {
		return
	}
	const most = 256 // Each is looked up in what encloses them all.
	if i := slices.IndexFunc(pods[:min(len(pods), most)], func(pod *workload.Pod) bool { return !staysInZone(pod) }); i >= 0 {
		l.report(severalZones, pods[i].Spec.Line, "nothing keeps the pods of %s in one zone, and EFA traffic does not leave a zone", pods[i].Owner)
		return
	}
	var first string
	for _, pod := range pods {
		zones := pod.Pinned(zoneName)
		if len(zones) != 1 || strings.Contains(zones[0], "$") {
			continue
		}
		if first = cmp.Or(first, zones[0]); zones[0] != first {
			l.report(severalZones.withFix("name one zone for them all"), pod.Spec.Line, "the pods of %s are kept to %s and to %s, and EFA traffic does not leave a zone",
				pod.Owner, workload.Short(first), workload.Short(zones[0]))
			return
		}
	}
}

// hasPeers reports whether a pod spec stands for several pods that work together. A Deployment's do not, nor do the
// groups of a LeaderWorkerSet.
func hasPeers(pod *workload.Pod) bool {
	counts := []string{"replicas", "maxReplicas", "parallelism"}
	switch pod.Owner.Kind {
	case "Deployment", "ReplicaSet", "ReplicationController":
		return false
	case "LeaderWorkerSet":
		counts = []string{"size"}
	}
	several := func(n *source.Node) bool {
		if n == nil {
			return false
		}
		count, err := workload.ParseCount(n)
		number, _ := n.Int()
		return number > 1 || err == nil && count.Placeholder != ""
	}
	for n := range around(pod) {
		if slices.ContainsFunc(counts, func(key string) bool { return several(n.Get(key)) }) ||
			several(n.Get("mlPolicy", "numNodes")) || several(n.Get("multinode", "nodeCount")) {
			return true
		}
	}
	return false
}

func staysInZone(pod *workload.Pod) bool {
	if pod.Spec.Text("nodeName") != "" || len(pod.Pinned(zoneLabel)) == 1 {
		return true
	}
	terms := pod.Spec.Items("affinity", "podAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
	if slices.ContainsFunc(terms, func(term *source.Node) bool { return zoneLabel.MatchString(term.Text("topologyKey")) }) {
		return true
	}
	// Kueue, JobSet and LeaderWorkerSet take a topology in an annotation, and Volcano in a field.
	demandsTopology := func(annotation *source.Node) bool {
		return strings.HasSuffix(annotation.Key, "required-topology") || strings.HasSuffix(annotation.Key, "/exclusive-topology")
	}
	for n := range around(pod) {
		if slices.ContainsFunc(n.Fields("metadata", "annotations"), demandsTopology) || n.Text("networkTopology", "mode") == "hard" {
			return true
		}
	}
	return false
}

// around yields what encloses a pod spec, up to its object.
func around(pod *workload.Pod) iter.Seq[*source.Node] {
	return func(yield func(*source.Node) bool) {
		for n := pod.Spec; n != pod.Owner.Node && n.Parent != nil && yield(n.Parent); {
			n = n.Parent
		}
	}
}
