package e2e_test

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	resourceclient "k8s.io/client-go/kubernetes/typed/resource/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

func (c *cluster) securityContexts(t *testing.T) {
	const dacOverride, none = "0000000000000002", "0000000000000000"
	ns := c.Namespace(t)
	throughout, previous := c.hold(t, ns, "throughout", 1), c.hold(t, ns, "first", 1)
	c.expectHolder(t, throughout, previous)

	for i, mode := range []struct{ values, uid, capabilities string }{
		{"node: {securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, runAsUser: 1000}}", "1000", dacOverride},
		{"node: {runAsRoot: true}", "0", none},
		{"", "65532", dacOverride},
	} {
		if mode.values == "" {
			c.deniedDriverSaysWhy(t)
		}
		c.install(t, mode.values)
		status := processStatus(t, c.PID(t, c.WaitForDriver(t), lab.DriverContainer))
		if status["Uid"] != mode.uid || status["CapEff"] != mode.capabilities || status["NoNewPrivs"] != "1" {
			t.Errorf("with %q the driver has uid %s, capabilities %s and no_new_privs %s; want %s, %s and 1",
				mode.values, status["Uid"], status["CapEff"], status["NoNewPrivs"], mode.uid, mode.capabilities)
		}
		next, uid := c.hold(t, ns, fmt.Sprint("mode-", i), 1), c.claimUID(t, ns, previous.Name)
		c.DeletePods(t, previous)
		c.waitForFiles(t, uid, nil)
		c.expectAfterRestart(t, throughout)
		c.expectHolder(t, next)
		previous = next
	}
}

func (c *cluster) deniedDriverSaysWhy(t *testing.T) {
	t.Helper()
	testkit.Must(t, c.Helm(t, []string{values, "node: {securityContext: {runAsUser: 1000, capabilities: {drop: [ALL]}}}"}))
	c.WaitForLine(t, func() (messages string) {
		for _, pod := range c.DriverPods(t) {
			if end := lab.ContainerStatus(pod, lab.DriverContainer).LastTerminationState.Terminated; end != nil {
				messages += end.Message
			}
		}
		return messages
	}, c.Options.KubeletDir+"/plugins", "permission denied", "uid 1000", "add DAC_OVERRIDE")
}

func (c *cluster) wrongKubeletDirectory(t *testing.T) {
	testkit.Must(t, c.Helm(t, []string{values, "paths: {kubelet: /var/lib/kubelet}"}))
	// The driver takes 30 s to give up, and these need no working one.
	t.Run("admission", c.admission)
	t.Run("placement", c.placement)

	c.WaitForEvent(t, metav1.NamespaceDefault, lab.NodeName, "the kubelet never connected at /var/lib/kubelet/plugins_registry/")
	if lab.ContainerStatus(c.DriverPods(t)[0], lab.DriverContainer).Ready {
		t.Error("the driver is ready")
	}
	if devices := c.Devices(t); len(devices) > 0 {
		t.Errorf("%d devices are published that no pod could get", len(devices))
	}
}

// placement shows the DaemonSet controller nodes that have no kubelet.
func (c *cluster) placement(t *testing.T) {
	// In this order, a pod on the last node shows that the others have been considered.
	for _, node := range []struct {
		name, computeType string
		taints            []string
	}{
		{"fargate", "fargate", nil},
		{"auto-mode", "auto", nil},
		{"dedicated", "ec2", []string{"example.com/dedicated"}},
		{"accelerated", "ec2", []string{"nvidia.com/gpu", "aws.amazon.com/neuron", "aws.amazon.com/efa", "fabricwire.io/not-ready"}},
	} {
		object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name: node.name, Labels: map[string]string{"kubernetes.io/os": "linux", "eks.amazonaws.com/compute-type": node.computeType},
		}}
		for _, key := range node.taints {
			object.Spec.Taints = append(object.Spec.Taints, corev1.Taint{Key: key, Value: "true", Effect: corev1.TaintEffectNoSchedule})
		}
		c.Create(t, object)
	}
	c.WaitFor(t, "drivers for just the nodes that need one", func() error {
		var nodes []string
		for _, pod := range c.DriverPods(t) {
			nodes = append(nodes, pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values...)
		}
		if slices.Sort(nodes); !slices.Equal(nodes, []string{"accelerated", "dedicated", lab.NodeName}) {
			return fmt.Errorf("there are pods for %q", nodes)
		}
		return nil
	})
	c.Kubectl(t, "delete", "nodes", "fargate", "auto-mode", "dedicated", "accelerated")
}

func (c *cluster) admission(t *testing.T) {
	t.Run("a driver writes only the slices of its own node", c.slicePolicy)
	t.Run("a driver reads no pod", c.noPodRights)
	t.Run("only listed namespaces get umad", c.umadPolicy)
	t.Run("the API server accepts the plain manifest", func(t *testing.T) {
		c.Kubectl(t, "apply", "--server-side", "--force-conflicts", "--dry-run=server", "--filename", c.Kit.Repository+"/deploy/fabricwire.yaml")
	})
}

// expectRefusal waits, since a policy takes effect a moment after it is created.
func (c *cluster) expectRefusal(t *testing.T, want string, attempt func() error) {
	t.Helper()
	c.WaitForLine(t, func() string { return fmt.Sprint(attempt()) }, want)
}

var dryRun = []string{metav1.DryRunAll}

func (c *cluster) slicePolicy(t *testing.T) {
	as := func(tokenFlags ...string) resourceclient.ResourceSliceInterface {
		config, err := clientcmd.BuildConfigFromFlags("", c.KubeconfigFor(t, lab.DriverNamespace, "fabricwire-node", tokenFlags...))
		testkit.Must(t, err)
		return kubernetes.NewForConfigOrDie(config).ResourceV1().ResourceSlices()
	}
	slice := func(node, driver string) *resourcev1.ResourceSlice {
		return &resourcev1.ResourceSlice{
			ObjectMeta: metav1.ObjectMeta{Name: "policy-test"},
			Spec:       resourcev1.ResourceSliceSpec{NodeName: &node, Driver: driver, Pool: resourcev1.ResourcePool{Name: node, ResourceSliceCount: 1}},
		}
	}
	create := func(client resourceclient.ResourceSliceInterface, slice *resourcev1.ResourceSlice) func() error {
		return func() error {
			_, err := client.Create(t.Context(), slice, metav1.CreateOptions{DryRun: dryRun})
			return err
		}
	}
	c.WaitForLine(t, func() string { return c.Kubectl(t, "get", "pods", "--namespace", lab.DriverNamespace) }, "fabricwire-node", "Running")
	driver, own := as("--bound-object-kind=Pod", "--bound-object-name="+c.DriverPods(t)[0].Name), slice(lab.NodeName, "fabricwire.io")

	const otherNode = "may write only the ResourceSlices of that node"
	foreign := slice("other-node", "fabricwire.io")
	c.expectRefusal(t, otherNode, create(driver, foreign))
	c.expectRefusal(t, "only the ResourceSlices of fabricwire.io", create(driver, slice(lab.NodeName, "gpu.example.com")))
	c.expectRefusal(t, "bound to no node", create(as(), own))
	testkit.Must(t, create(driver, own)())

	c.Create(t, foreign)
	defer c.Kubectl(t, "delete", "resourceslice", foreign.Name)
	c.expectRefusal(t, otherNode, func() error { return driver.Delete(t.Context(), foreign.Name, metav1.DeleteOptions{DryRun: dryRun}) })
	c.expectRefusal(t, otherNode, func() error {
		_, err := driver.Update(t.Context(), foreign, metav1.UpdateOptions{DryRun: dryRun})
		return err
	})
}

func (c *cluster) noPodRights(t *testing.T) {
	driver := c.DriverPods(t)[0]
	config, err := clientcmd.BuildConfigFromFlags("", c.KubeconfigFor(t, lab.DriverNamespace, "fabricwire-node", "--bound-object-kind=Pod", "--bound-object-name="+driver.Name))
	testkit.Must(t, err)
	pods := kubernetes.NewForConfigOrDie(config).CoreV1().Pods(lab.DriverNamespace)
	_, get := pods.Get(t.Context(), driver.Name, metav1.GetOptions{})
	_, list := pods.List(t.Context(), metav1.ListOptions{})
	_, watch := pods.Watch(t.Context(), metav1.ListOptions{})
	if !apierrors.IsForbidden(get) || !apierrors.IsForbidden(list) || !apierrors.IsForbidden(watch) {
		t.Errorf("get gives %v, list %v, and watch %v", get, list, watch)
	}
}

const umadClass = "umad.fabricwire.io"

func (c *cluster) umadPolicy(t *testing.T) {
	api, options := c.Client.ResourceV1(), metav1.CreateOptions{DryRun: dryRun}
	const listed, other = metav1.NamespaceDefault, metav1.NamespacePublic
	for _, request := range []resourcev1.DeviceRequest{
		lab.Request("exactly", umadClass, 1),
		lab.Request("kustomized", "our-"+umadClass, 1),
		{Name: "fallback", FirstAvailable: []resourcev1.DeviceSubRequest{{Name: "a", DeviceClassName: lab.EFAClass}, {Name: "b", DeviceClassName: umadClass}}},
	} {
		for _, create := range []func(claim *resourcev1.ResourceClaim) error{
			func(claim *resourcev1.ResourceClaim) error {
				_, err := api.ResourceClaims(claim.Namespace).Create(t.Context(), claim, options)
				return err
			},
			func(claim *resourcev1.ResourceClaim) error {
				template := &resourcev1.ResourceClaimTemplate{ObjectMeta: claim.ObjectMeta, Spec: resourcev1.ResourceClaimTemplateSpec{Spec: claim.Spec}}
				_, err := api.ResourceClaimTemplates(claim.Namespace).Create(t.Context(), template, options)
				return err
			},
		} {
			c.expectRefusal(t, other+" may not use the class "+umadClass, func() error { return create(lab.Claim(other, "umad", request)) })
			testkit.Must(t, create(lab.Claim(listed, "umad", request)))
			testkit.Must(t, create(efas(other, "efa", 1)))
			testkit.Must(t, create(lab.Claim(other, "empty")))
		}
	}
}
