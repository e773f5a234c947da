package gate

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

const (
	surveyTimeout = 2 * time.Minute
	// longestTest is the age beyond which a holder in the tests' namespace is not waited for.
	longestTest = 30 * time.Minute
)

// kind is what a node and its peer have in common. EFA does not cross zones, and unlike cards would pass for slow.
type kind struct {
	zone, instanceType string
	cards              int
}

func kindOf(node readiness.NodeSummary, v readiness.Verdict) kind {
	return kind{node.Zone, node.InstanceType, v.Published}
}

// peer is an open node with no fault, of whose cards no job holds any.
type peer struct {
	name string
	// inTest is true while a test still holds them, perhaps one of the last leader.
	inTest bool
}

// leavingTaints are those with which Kubernetes and its autoscalers mark a node that is in trouble or on its way out.
var leavingTaints = []string{"node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"}

func isLeaving(taint corev1.Taint) bool {
	return slices.ContainsFunc(leavingTaints, func(key string) bool { return strings.HasPrefix(taint.Key, key) })
}

// findPeers returns the peers for these nodes, in a random order.
func (g *Gate) findPeers(ctx context.Context, due []*candidate) (map[kind][]peer, error) {
	wanted := map[kind]bool{}
	for _, c := range due {
		wanted[c.kind] = true
	}
	sound, onlyLimits, now := map[string]kind{}, false, time.Now()
	for _, facts := range g.cluster.Facts() {
		node, v := facts.Node, readiness.Judge(facts, now)
		open := !node.Tainted() && node.Down == "" && !slices.ContainsFunc(node.Taints, isLeaving)
		// A node's slices show whether it serves limits. Without any, only its pods do.
		servesLimits := facts.LimitsMayHold() && len(facts.Slices) > 0
		if open && v.Ready && v.Cause == "" && !servesLimits && wanted[kindOf(node, v)] {
			sound[node.Name], onlyLimits = kindOf(node, v), onlyLimits || len(facts.Slices) == 0
		}
	}
	peers := map[kind][]peer{}
	if len(sound) == 0 {
		return peers, nil
	}
	inTest := map[string]bool{}
	err := g.eachHolder(ctx, onlyLimits, func(node string, holder metav1.ObjectMeta) {
		if holder.Namespace == g.Namespace && now.Sub(holder.CreationTimestamp.Time) < longestTest {
			inTest[node] = true
		} else {
			delete(sound, node)
		}
	})
	for name, kind := range sound {
		peers[kind] = append(peers[kind], peer{name, inTest[name]})
	}
	for _, some := range peers {
		rand.Shuffle(len(some), func(i, j int) { some[i], some[j] = some[j], some[i] })
	}
	return peers, err
}

// eachHolder visits the claims that hold the driver's devices and, if asked, the pods that may hold them through limits.
func (g *Gate) eachHolder(ctx context.Context, limits bool, visit func(node string, holder metav1.ObjectMeta)) error {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	client := g.cluster.Client
	claims := readiness.Select[*resourceapi.ResourceClaim]("ResourceClaims", client.ResourceV1().ResourceClaims(""), "", "")
	_, err := claims.Each(ctx, func(claim *resourceapi.ResourceClaim) {
		for _, result := range ptr.Deref(claim.Status.Allocation, resourceapi.AllocationResult{}).Devices.Results {
			if result.Driver == g.cluster.Driver.Name && !ptr.Deref(result.AdminAccess, false) {
				visit(result.Pool, claim.ObjectMeta)
			}
		}
	})
	if err != nil || !limits {
		return err
	}
	pods := readiness.Select[*corev1.Pod]("pods", client.CoreV1().Pods(""), "", "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed")
	_, err = pods.Each(ctx, func(pod *corev1.Pod) {
		// The controller is not told the resource that stands for all of a pool's cards, so any extended resource counts.
		for name, quantity := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
			if strings.Contains(string(name), "/") && !quantity.IsZero() {
				visit(pod.Spec.NodeName, pod.ObjectMeta)
			}
		}
	})
	return err
}

// choose prefers a peer that the node has not had, since the last one may be why it failed. The node
// waits if all its peers are in other tests, and is tested against itself only if it has none.
func (g *Gate) choose(c *candidate, peers []peer) (name string, wait bool) {
	for _, p := range peers {
		switch _, shunned := g.shunned[p.name]; {
		case shunned:
		case p.inTest || g.engaged[p.name]:
			wait = true
		case !c.tried[p.name]:
			return p.name, false
		default:
			name = p.name
		}
	}
	return name, wait && name == ""
}
