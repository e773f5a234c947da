package readiness

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

func (c cluster) drainSparesAController(t *testing.T) {
	var replicas []string
	c.WaitFor(t, "the budget to count two replicas", func() error {
		budget, err := c.Client.PolicyV1().PodDisruptionBudgets(lab.DriverNamespace).Get(t.Context(), controller, metav1.GetOptions{})
		// A replica that ended under the taint of an earlier step may still be listed.
		replicas = strings.Fields(c.Kubectl(t, "get", "pods", "--namespace", lab.DriverNamespace, "--field-selector=status.phase=Running",
			"--selector=app.kubernetes.io/component=controller", "--output=jsonpath={.items[*].metadata.name}"))
		if err == nil && (budget.Status.CurrentHealthy != 2 || budget.Status.DisruptionsAllowed != 1 || len(replicas) != 2) {
			err = fmt.Errorf("its status is %+v, with the pods %q", budget.Status, replicas)
		}
		return err
	})
	// No replacement can start meanwhile.
	c.Kubectl(t, "cordon", lab.NodeName)
	defer c.Kubectl(t, "uncordon", lab.NodeName)
	evict := func(name string) error {
		pod := metav1.ObjectMeta{Namespace: lab.DriverNamespace, Name: name}
		return c.Client.PolicyV1().Evictions(pod.Namespace).Evict(t.Context(), &policyv1.Eviction{ObjectMeta: pod})
	}
	testkit.Must(t, evict(replicas[0]))
	if err := evict(replicas[1]); !apierrors.IsTooManyRequests(err) {
		t.Errorf("the eviction of the last replica gave %v", err)
	}
}

// relabelAndRename upgrades with the values that the install page shows, under a holder.
func (c cluster) relabelAndRename(t *testing.T) {
	namespace := c.Namespace(t)
	holder := c.WaitForPhase(t, c.job(t, namespace, "holder", 2), corev1.PodRunning)
	pid := c.PID(t, holder, "main")
	list := func(kinds, field string) string {
		return c.Kubectl(t, "get", kinds, "--namespace", lab.DriverNamespace, "--selector=team=ml-platform", "--output=jsonpath={.items[*].metadata."+field+"}")
	}
	uids := c.Kubectl(t, "get", "daemonsets,deployments", "--namespace", lab.DriverNamespace, "--output=jsonpath={.items[*].metadata.uid}")
	documented := c.documented(t, "yaml", "fullnameOverride:")

	c.Install(t, values, documented, `fullnameOverride: ""`)
	if got := list("daemonsets,deployments", "uid"); got != uids {
		t.Errorf("the labelled objects are %q, and those before were %q", got, uids)
	}

	c.Install(t, values, documented)
	if got := list("daemonsets,deployments,poddisruptionbudgets", "name"); got != "rdma-node rdma-controller rdma-controller" {
		t.Errorf("the objects are %q", got)
	}
	if c.PID(t, holder, "main") != pid {
		t.Error("the holder was restarted")
	}
	c.DeletePods(t, holder)
	c.Kubectl(t, "taint", "node", lab.NodeName, gateTaint+":NoSchedule")
	c.DeletePods(t, c.WaitForPhase(t, c.job(t, namespace, "next", 4), corev1.PodRunning))
	c.Install(t, values)
	c.waitOpen(t, lab.NodeName)
}
