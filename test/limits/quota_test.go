package limits

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/test/lab"
)

const quotaOnEFAs = corev1.DefaultResourceRequestsPrefix + lab.EFAResource

// namespaceWithQuota returns a namespace that may ask for 4 EFAs.
func (c cluster) namespaceWithQuota(t *testing.T) string {
	t.Helper()
	ns := c.Namespace(t)
	c.Create(t, &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "efa"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{quotaOnEFAs: resource.MustParse("4")}},
	})
	c.waitForUsage(t, ns, 0)
	// The admission plugin reads quotas from a cache.
	c.WaitForLine(t, func() string {
		_, err := c.Client.CoreV1().Pods(ns).Create(t.Context(), lab.LimitPod(ns, "five", 5), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return fmt.Sprint(err)
	}, "exceeded quota")
	return ns
}

func (c cluster) waitForUsage(t *testing.T, namespace string, want int64) {
	t.Helper()
	c.WaitFor(t, fmt.Sprintf("the quota to count %d", want), func() error {
		quota, err := c.Client.CoreV1().ResourceQuotas(namespace).Get(t.Context(), "efa", metav1.GetOptions{})
		if err != nil {
			return err
		}
		if used, ok := quota.Status.Used[quotaOnEFAs]; !ok || used.Value() != want {
			return fmt.Errorf("it counts %v", quota.Status.Used)
		}
		return nil
	})
}

func (c cluster) quotaCountsLimit(t *testing.T, n *lab.Node) {
	ns := c.namespaceWithQuota(t)
	holder := c.limitOn(t, n, ns, "holder", 4)
	c.Cards(t, holder, 4)
	c.waitForUsage(t, ns, 4)
	if err := c.TryCreate(t, n.Select(lab.LimitPod(ns, "more", 1))); !strings.Contains(fmt.Sprint(err), "exceeded quota") {
		t.Errorf("the answer to a fifth EFA is %v", err)
	}
	c.DeletePods(t, holder)
	c.waitForUsage(t, ns, 0)
}

func (c cluster) quotaCountsNoClaim(t *testing.T, n *lab.Node) {
	ns := c.namespaceWithQuota(t)
	c.Cards(t, c.claimOn(t, n, ns, "holder", 8), 8)
	c.waitForUsage(t, ns, 0)
}
