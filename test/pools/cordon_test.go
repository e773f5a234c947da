package pools

import (
	"fmt"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const reason = "ticket 4711, lost packets"

func (n node) cordon(t *testing.T, cards ...string) {
	t.Helper()
	n.lab.Command(t, n.lab.Kit.Fabricwire, slices.Concat([]string{"cordon", n.String(), "--reason", reason}, cards)...)
}

// cordoned returns the cards that are cordoned by name, and the others.
func (n node) cordoned(t *testing.T) (out, in []string) {
	cordons := cordon.Of(n.Object(t).Annotations)
	for _, nic := range n.NICs {
		if cordons.Devices[n.deviceName(nic.IBName)] != "" {
			out = append(out, nic.IBName)
		} else {
			in = append(in, nic.IBName)
		}
	}
	return out, in
}

func (n node) showsCordon(t *testing.T, card string) {
	t.Helper()
	n.statusShows(t, "State:NotReady", n.deviceName(card), reason)
	n.conditionShows(t, "False DevicesCordoned", n.deviceName(card), reason)
	n.metricsShow(t, "fabricwire_device_cordoned{", n.deviceName(card), reason)
}

// cordonUnderLimits leaves two of the node's four cards cordoned.
func (n node) cordonUnderLimits(t *testing.T) {
	ns := n.lab.Namespace(t)
	n.offers(t, efa, lab.Offer{Claims: 4, Limits: 4})
	n.WaitUntilHealthy(t, 4)
	holder := n.limit(t, ns, "holder", efa, 1)
	held := n.cards(t, holder, 1)[0]
	stillRuns := n.keepsRunning(t, holder)
	n.offers(t, efa, lab.Offer{Limits: 4})
	_, all := n.cordoned(t)
	free := slices.DeleteFunc(all, func(card string) bool { return card == held })

	n.cordon(t, held, free[0])
	n.offers(t, efa, lab.Offer{Limits: 3})
	n.showsCordon(t, free[0])
	n.waits(t, n.limit(t, ns, "three", efa, 3))
	if got := n.cards(t, n.limit(t, ns, "two", efa, 2), 2); !slices.Equal(got, free[1:]) {
		t.Errorf("a new limit has %q, want %q", got, free[1:])
	}
	stillRuns()
	n.lab.RestartContainer(t, holder, "main")
	n.cards(t, holder, 1)

	// The next pod must not get the card in the moment between its holder's end and the plugin's next list.
	next := n.limit(t, ns, "next", efa, 1)
	n.lab.WaitUnschedulable(t, next)
	n.lab.DeletePods(t, holder)
	n.offers(t, efa, lab.Offer{Limits: 2})
	n.lab.WaitForPod(t, next, "to wait or be refused", func(pod *corev1.Pod) bool {
		if pod.Status.Phase == corev1.PodRunning {
			t.Fatalf("the next pod has %q", n.cards(t, next, 1))
		}
		return pod.Spec.NodeName == "" || pod.Status.Phase == corev1.PodFailed
	})
}

func (n node) cordonUnderClaims(t *testing.T) {
	ns := n.lab.Namespace(t)
	out, in := n.cordoned(t)
	n.offers(t, efa, lab.Offer{Claims: 2, Limits: 2})
	n.waits(t, n.claim(t, ns, "three", efa, 3))
	holder := n.claim(t, ns, "holder", efa, 1)
	if held := n.cards(t, holder, 1); !slices.Contains(in, held[0]) {
		t.Errorf("a new claim has %q, though %q are cordoned", held, out)
	}
	stillRuns := n.keepsRunning(t, holder)

	n.cordon(t)
	n.offers(t, efa, lab.Offer{})
	n.statusShows(t, "State:NotReady", "Healthy:0", reason)
	n.waits(t, n.claim(t, ns, "late", efa, 1))
	stillRuns()
	n.lab.RestartContainer(t, holder, "main")
	n.cards(t, holder, 1)

	n.lab.Command(t, n.lab.Kit.Fabricwire, "uncordon", n.String())
	n.offers(t, efa, lab.Offer{Claims: 4})
	n.cordon(t, out...)
	n.offers(t, efa, lab.Offer{Claims: 2})
}

func (n node) cannotLiftItsCordon(t *testing.T) {
	out, _ := n.cordoned(t)
	key := cordon.DevicePrefix + n.deviceName(out[0])
	patch := func(user rest.ImpersonationConfig, annotations string, subresources ...string) error {
		config := rest.CopyConfig(n.lab.Config)
		config.Impersonate = user
		_, err := kubernetes.NewForConfigOrDie(config).CoreV1().Nodes().Patch(t.Context(), n.String(), types.MergePatchType,
			[]byte(`{"metadata": {"annotations": `+annotations+`}}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}, subresources...)
		return err
	}
	kubelet := rest.ImpersonationConfig{UserName: "system:node:" + n.String(), Groups: []string{"system:nodes"}}
	lift := `{"` + key + `": null}`
	for _, change := range []string{lift, `{"` + key + `": "fine"}`, "null"} {
		mustSay(t, fmt.Sprint(patch(kubelet, change)), "may not lift")
		mustSay(t, fmt.Sprint(patch(kubelet, change, "status")), "may not lift")
	}
	testkit.Must(t, patch(kubelet, `{"example.com/note": "a kubelet's own"}`))
	for name, refusal := range map[string]string{"node": "cannot patch", "controller": "only its own taint and condition"} {
		account := rest.ImpersonationConfig{UserName: "system:serviceaccount:" + lab.DriverNamespace + ":" + lab.Release + "-" + name}
		mustSay(t, fmt.Sprint(patch(account, lift)), refusal)
		mustSay(t, fmt.Sprint(patch(account, lift, "status")), refusal)
	}
}

// cordonOutlastsState takes from the node what a reboot would: the plugin's process and records, and the kubelet's process.
func (n node) cordonOutlastsState(t *testing.T) {
	out, in := n.cordoned(t)
	n.Watch(t, func(object *corev1.Node) error {
		if allocatable := object.Status.Allocatable[lab.EFAResource]; allocatable.Value() > 2 {
			return fmt.Errorf("%s EFAs are allocatable", &allocatable)
		}
		return nil
	})
	driver := n.WaitForDriver(t)
	n.Kubelet.Kill()
	n.lab.KillContainer(t, driver, lab.DriverContainer)
	for _, records := range []string{"cards", "claims", "limits.json"} {
		testkit.Must(t, os.RemoveAll(n.Path(n.lab.Options.KubeletDir+"/plugins/"+api.DefaultDriver+"/"+records)))
	}
	n.Kubelet.Start(t)
	n.lab.WaitForPod(t, driver, "to serve again", func(pod *corev1.Pod) bool {
		status := lab.ContainerStatus(pod, lab.DriverContainer)
		return status.Ready && status.RestartCount > lab.ContainerStatus(driver, lab.DriverContainer).RestartCount
	})
	n.offers(t, efa, lab.Offer{Claims: 2, Limits: 2})
	if got := n.cards(t, n.claim(t, n.lab.Namespace(t), "two", efa, 2), 2); !slices.Equal(got, in) {
		t.Errorf("a new claim has %q, want %q", got, in)
	}
	n.showsCordon(t, out[0])
}

func (n node) uncordon(t *testing.T) {
	out, _ := n.cordoned(t)
	n.offers(t, efa, lab.Offer{Claims: 2, Limits: 2})
	n.lab.Command(t, n.lab.Kit.Fabricwire, "uncordon", n.String(), out[0])
	n.offers(t, efa, lab.Offer{Claims: 3, Limits: 3})
	n.lab.Command(t, n.lab.Kit.Fabricwire, "uncordon", n.String())
	n.cards(t, n.limit(t, n.lab.Namespace(t), "all", efa, 4), 4)
	n.WaitUntilHealthy(t, 4)
	mustNotSay(t, n.metrics(t), "fabricwire_device_cordoned{")
}

func (n node) cordonWithoutSlices(t *testing.T) {
	n.offers(t, storage, lab.Offer{Limits: 8})
	n.WaitUntilHealthy(t, 12)
	n.cordon(t, storageCards[0])
	n.offers(t, storage, lab.Offer{Limits: 4})
	n.showsCordon(t, storageCards[0])
	if got := n.storageCard(t, n.limit(t, n.lab.Namespace(t), "one", storage, 1)); got == storageCards[0] {
		t.Errorf("a new limit has %s", got)
	}
}
