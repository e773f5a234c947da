package readiness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/internal/cluster/status"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// send makes a simulated card's counter rise until stop is called.
func send(t *testing.T, nic simulate.NIC) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var sending sync.WaitGroup
	sending.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			if err := simulate.SetPortCounter(lab.HardwareRoot, nic, "tx_bytes", uint64(time.Now().UnixMicro())); err != nil {
				t.Error(err)
				return
			}
		}
	})
	return func() { cancel(); sending.Wait() }
}

// cardsOf waits until status shows that many cards for a running pod.
func (c cluster) cardsOf(t *testing.T, pod *corev1.Pod, count int) (cards []status.Card) {
	t.Helper()
	c.WaitFor(t, "status to show the cards of "+pod.Name, func() error {
		out, _ := c.status(t, "--pod", pod.Name, "-n", pod.Namespace, "--sample=500ms", "-o", "json")
		var result status.Cluster
		testkit.Must(t, json.Unmarshal([]byte(out), &result))
		if cards = result.Pod.Cards; len(cards) != count {
			return errors.New(out)
		}
		return nil
	})
	return cards
}

// podTraffic looks at one of two pods that hold a node's cards.
func (c cluster) podTraffic(t *testing.T, holder func(namespace, name string) *corev1.Pod) {
	namespace := c.Namespace(t)
	job, other := holder(namespace, "job"), holder(namespace, "other")
	job = c.WaitForPhase(t, job, corev1.PodRunning)
	c.WaitForPhase(t, other, corev1.PodRunning)
	var own []simulate.NIC
	for _, card := range c.cardsOf(t, job, 2) {
		own = append(own, nics(t)[slices.IndexFunc(nics(t), func(nic simulate.NIC) bool { return deviceName(nic) == card.Name })])
	}
	stop := send(t, own[0])
	defer stop()
	if cards := c.cardsOf(t, job, 2); cards[0].Traffic != status.Moving || cards[1].Traffic != status.Idle {
		t.Errorf("with traffic on the first card, the pod has %+v", cards)
	}
	out, failed := c.status(t, "--pod", other.Name, "-n", namespace, "--sample=500ms")
	if contains(out, "healthy  idle", "fallen back to TCP") != nil || failed || strings.Contains(out, deviceName(own[0])) {
		t.Errorf("for the other pod, status failed (%t) or said:\n%s", failed, out)
	}

	// A user who may read only pods is led to each further right, and needs none across the cluster.
	c.Kubectl(t, "create", "serviceaccount", "user", "-n", namespace)
	kubeconfig := c.KubeconfigFor(t, namespace, "user")
	for i, step := range []struct{ namespace, verb, resource, flag, says string }{
		{namespace, "get", "pods", "", "give --plugin-namespace"},
		{lab.DriverNamespace, "list", "pods", lab.DriverNamespace, "the right to get pods/proxy in namespace " + lab.DriverNamespace},
		{lab.DriverNamespace, "get", "pods/proxy", lab.DriverNamespace, "1 of 2 cards moved data"},
	} {
		role := fmt.Sprint(namespace, "-", i)
		c.Kubectl(t, "create", "role", role, "-n", step.namespace, "--verb", step.verb, "--resource", step.resource)
		c.Kubectl(t, "create", "rolebinding", role, "-n", step.namespace, "--role", role, "--serviceaccount", namespace+":user")
		c.WaitFor(t, "status to say "+step.says, func() (err error) {
			out, err = c.Try(t, "", c.Kit.Fabricwire, "status", "--kubeconfig", kubeconfig, "--plugin-namespace="+step.flag,
				"--pod", job.Name, "-n", namespace, "--sample=500ms")
			return errors.Join(err, contains(out, step.says))
		})
	}
	t.Log(out)

	page := "/api/v1/namespaces/" + lab.DriverNamespace + "/pods/" + c.WaitForDriver(t).Name + ":9464/proxy"
	for _, path := range []string{"/cards", "/cards?pod=" + string(job.UID), "/metrics"} {
		if answer := c.Kubectl(t, "get", "--raw", page+path); strings.Contains(answer, namespace) || !strings.Contains(answer, deviceName(own[0])) {
			t.Errorf("%s names a holder, or not its card:\n%s", path, answer)
		}
	}
}

func (c cluster) trafficByClaim(t *testing.T) {
	c.podTraffic(t, func(namespace, name string) *corev1.Pod { return c.job(t, namespace, name, 2) })
}

func (c cluster) trafficByLimit(t *testing.T) {
	c.podTraffic(t, func(namespace, name string) *corev1.Pod {
		pod := lab.LimitPod(namespace, name, 2)
		c.Create(t, pod)
		return pod
	})
}
