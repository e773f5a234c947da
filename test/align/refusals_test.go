package align

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/test/lab"
)

// timeRefusals gives the figures in docs/performance.md.
func (n *node) timeRefusals(t *testing.T) {
	namespace := n.Namespace(t)
	create := func(name string, claims ...*resourcev1.ResourceClaim) *corev1.Pod {
		var names []string
		for i, claim := range claims {
			claim.Namespace, claim.Name = namespace, fmt.Sprint(name, "-", i)
			n.Create(t, claim)
			names = append(names, claim.Name)
		}
		pod := lab.Pod(namespace, name, names...)
		n.Create(t, pod)
		return pod
	}
	template := func(gpus int) []*resourcev1.ResourceClaim {
		manifest := n.template(t, "--gpus", gpus)
		return claimsOf(t, manifest, stanzaOf(t, manifest))
	}
	refuse := func(name string, claims []*resourcev1.ResourceClaim) {
		before := n.schedulerTimes(t)
		pod := create(name, claims...)
		verdict := n.verdictOn(t, pod)
		t.Logf("%s: %s; %s", name, verdict, n.schedulerTimes(t).since(before))
		n.DeletePods(t, pod)
	}

	// The last card is the one that the search misses latest.
	last := lab.Request("efa", lab.EFAClass, 1)
	last.Exactly.Selectors = []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: `device.attributes["fabricwire.io"].index == 31`}}}
	card := create("card", lab.Claim("", "", last))
	n.WaitForPhase(t, card, corev1.PodRunning)
	refuse("whole-node-one-card-short", template(8))
	refuse("migrated-for-the-machine-one-card-short", n.migrated(t, "--node", lab.NodeName))
	refuse("migrated-for-no-machine-one-card-short", n.migrated(t))
	n.DeletePods(t, card)
	n.Kubectl(t, "delete", "--namespace", namespace, "resourceclaims", "--all")

	for gpus := 8; gpus >= 2; gpus-- {
		n.WaitForPhase(t, create(fmt.Sprint("holder-", gpus), template(1)...), corev1.PodRunning)
		refuse(fmt.Sprintf("gpus-%d-one-group-short", gpus), template(gpus))
	}
}
