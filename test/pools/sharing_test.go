package pools

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

var storageCards = []string{"mlx5_10", "mlx5_11"}

// storageCard waits for a pod that has one card of the storage pool, with that pool's config.
func (n node) storageCard(t *testing.T, pod *corev1.Pod) string {
	t.Helper()
	card := n.cards(t, pod, 1)[0]
	if memlock := n.lab.View(t, pod, "main").Memlock; !slices.Contains(storageCards, card) || memlock != storageMemlock {
		t.Errorf("%s has %s and a memlock limit of %d", pod.Name, card, memlock)
	}
	return card
}

func (n node) turnsByPool(t *testing.T, page manual) {
	l := n.lab
	ns := l.Namespace(t)
	n.offers(t, compute, lab.Offer{Claims: 10, Limits: 10})
	n.offers(t, storage, lab.Offer{Claims: 2, Limits: 8})
	n.offers(t, rdma, lab.Offer{})
	n.WaitUntilHealthy(t, 12)
	n.waits(t, n.claim(t, ns, "unpooled", rdma, 1))

	claimant := n.claim(t, ns, "claimant", compute, 8)
	claimed := n.cards(t, claimant, 8)
	first := n.storageCard(t, n.limit(t, ns, "first", storage, 1))
	second := n.storageCard(t, n.limit(t, ns, "second", storage, 1))
	if first == second || slices.Contains(claimed, first) || slices.Contains(claimed, second) {
		t.Errorf("the limits have %s and %s, and the claim %q", first, second, claimed)
	}
	if l.View(t, claimant, "main").Memlock == storageMemlock {
		t.Error("a compute card comes with the storage pool's config")
	}
	n.offers(t, compute, lab.Offer{Claims: 10})
	n.offers(t, storage, lab.Offer{Limits: 8})
	n.WaitUntilHealthy(t, 12)

	// The manual's pod is as short as a pod can be, which the restricted standard does not allow.
	trainer := lab.Pod(l.PrivilegedNamespace(t), "trainer")
	l.Apply(t, trainer.Namespace, page.pod+"  nodeSelector: {"+corev1.LabelHostname+": "+n.String()+"}\n")
	l.WaitForPhase(t, trainer, corev1.PodSucceeded)
	if seen := l.Logs(t, trainer, "main"); strings.Count(seen, "uverbs") != 3 {
		t.Errorf("the manual's pod saw %s", seen)
	}
}

func (n node) quota(t *testing.T, page manual) {
	l := n.lab
	ns := l.Namespace(t)
	l.Apply(t, ns, page.quota)
	claim := func(name string, pool api.Pool, count int64) error {
		return l.TryCreate(t, lab.Claim(ns, name, lab.Request("cards", pool.DeviceClass(), count)))
	}
	// The admission plugin reads quotas from a cache, once the controller has counted.
	l.WaitForLine(t, func() string {
		_, err := l.Client.CoreV1().Pods(ns).Create(t.Context(), limitPod(ns, "one", compute, 1), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return fmt.Sprint(err)
	}, "exceeded quota")
	testkit.Must(t, claim("four", compute, 4))
	for _, pool := range []api.Pool{compute, storage} {
		mustSay(t, fmt.Sprint(claim("more", pool, 1)), "exceeded quota")
		mustSay(t, fmt.Sprint(l.TryCreate(t, limitPod(ns, "more", pool, 1))), "exceeded quota")
	}
	// The quota does not name the default class, so that must not lead to a pool's cards.
	n.waits(t, n.claim(t, ns, "default-class", rdma, 1))
	n.waits(t, n.limit(t, ns, "default-resource", rdma, 1))
}

func (n node) claimsAreSpread(t *testing.T) {
	ns := n.lab.Namespace(t)
	n.offers(t, storage, lab.Offer{Claims: 2, Limits: 8})
	first := n.storageCard(t, n.claim(t, ns, "first", storage, 1))
	if n.hasTaints() {
		n.lab.WaitFor(t, "the idle card to come first", func() error {
			devices := n.Devices(t)
			if i := slices.IndexFunc(devices, func(d resourcev1.Device) bool { return api.PoolOf(d) == storage.Name }); devices[i].Name == n.deviceName(first) {
				return fmt.Errorf("%s does", first)
			}
			return nil
		})
	}
	if second := n.storageCard(t, n.claim(t, ns, "second", storage, 1)); first == second {
		t.Errorf("both claims have %s", first)
	}
	if third := n.claim(t, ns, "third", storage, 1); n.hasTaints() {
		n.storageCard(t, third)
	} else {
		n.waits(t, third)
	}
	// The compute pool stays exclusive beside it.
	n.offers(t, compute, lab.Offer{Claims: 10, Limits: 10})
	n.cards(t, n.limit(t, ns, "all", compute, 10), 10)
	n.waits(t, n.limit(t, ns, "more", compute, 1))
}
