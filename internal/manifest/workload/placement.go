package workload

import (
	"regexp"
	"slices"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
)

// Pinned returns the values that p demands of some node label that matches a pattern, or nil if it may go to any node.
func (p *Pod) Pinned(label *regexp.Regexp) (values []string) {
	for _, selector := range p.Spec.Fields("nodeSelector") {
		if label.MatchString(selector.Key) {
			return []string{selector.Value}
		}
	}
	// A node has to meet only one of the terms.
	for _, term := range p.Spec.Items("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms") {
		tests := slices.Concat(term.Items("matchExpressions"), term.Items("matchFields"))
		i := slices.IndexFunc(tests, func(n *source.Node) bool { return label.MatchString(n.Text("key")) && n.Text("operator") == "In" })
		if i < 0 {
			return nil
		}
		for _, value := range tests[i].Items("values") {
			values = append(values, value.Value)
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

var (
	instanceTypeLabel = regexp.MustCompile(`^(?:(?:node|beta)\.kubernetes\.io/instance-type|(?:karpenter\.k8s\.aws|eks\.amazonaws\.com)/instance-family)$`)
	nodeLabel         = regexp.MustCompile(`^(?:kubernetes\.io/hostname|metadata\.name)$`)
)

// InstanceTypes returns the EC2 instance types or families that p is kept to, if any.
func (p *Pod) InstanceTypes() []string { return p.Pinned(instanceTypeLabel) }

// ChoosesItsNode reports whether p runs on every node or on a named one, as what inspects a node does.
func (p *Pod) ChoosesItsNode() bool {
	return p.Owner.Kind == "DaemonSet" || p.Spec.Text("nodeName") != "" || len(p.Pinned(nodeLabel)) == 1
}

// WasScheduled reports whether p is a pod as a cluster prints it, whose nodeName may be the scheduler's.
func (p *Pod) WasScheduled() bool {
	return p.Owner.Kind == "Pod" && p.Owner.Node.Get("metadata", "uid") != nil
}
