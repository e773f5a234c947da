package readiness

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const computeType = "eks.amazonaws.com/compute-type"

// Fargate is a node that no DaemonSet runs on, and that takes only restricted pods.
func (c cluster) installsOnFargate(t *testing.T) {
	c.Kubectl(t, "label", "node", lab.NodeName, computeType+"=fargate")
	testkit.Must(t, c.Helm(t, []string{values}, "--wait"))
	if pods := c.DriverPods(t); len(pods) > 0 {
		t.Fatalf("plugin pod %s was made for a Fargate node", pods[0].Name)
	}
	deployment, err := c.Client.AppsV1().Deployments(lab.DriverNamespace).Get(t.Context(), controller, metav1.GetOptions{})
	testkit.Must(t, err)
	if n := deployment.Status.ReadyReplicas; n != 2 {
		t.Errorf("%d replicas are ready", n)
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: controller}, Spec: deployment.Spec.Template.Spec}
	pod.Spec.ServiceAccountName, pod.Spec.DeprecatedServiceAccount = "", ""
	_, err = c.Client.CoreV1().Pods(c.Namespace(t)).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		t.Errorf("a restricted namespace refuses the controller: %v", err)
	}
	c.waitNotReady(t, lab.NodeName, "PluginMissing", "0 healthy devices, 4 expected", "DaemonSet fabricwire/fabricwire-node")
}

func (c cluster) controllerIsConfined(t *testing.T) {
	config := rest.CopyConfig(c.Config)
	config.Impersonate.UserName = "system:serviceaccount:" + lab.DriverNamespace + ":" + controller
	client, err := kubernetes.NewForConfig(config)
	testkit.Must(t, err)
	const other = `{"key": "other", "effect": "NoExecute"}`
	node := fakeNode("confined", "")
	node.Labels = map[string]string{"pool": "a"}
	node.Spec = corev1.NodeSpec{Unschedulable: true, Taints: []corev1.Taint{{Key: "other", Effect: corev1.TaintEffectNoExecute}}}
	c.Create(t, node)
	defer c.Kubectl(t, "delete", "node", node.Name)
	try := func(patch string, subresource ...string) error {
		_, err := client.CoreV1().Nodes().Patch(t.Context(), node.Name, types.StrategicMergePatchType, []byte(patch),
			metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}, subresource...)
		return err
	}
	refuse := func(patch string, subresource ...string) {
		// A new policy takes a moment to come into force.
		c.WaitFor(t, "the policy to refuse "+patch, func() error {
			err := try(patch, subresource...)
			if !apierrors.IsForbidden(err) {
				return fmt.Errorf("the answer is %v", err) //nolint:errorlint // it may be nil
			}
			return contains(err.Error(), "the controller may")
		})
	}
	refuse(`{"metadata": {"labels": {"pool": "b"}}}`)
	refuse(`{"metadata": {"labels": null}}`, "status")
	refuse(`{"metadata": {"annotations": {"a": "b"}}}`)
	refuse(`{"spec": {"unschedulable": null}}`)
	refuse(`{"spec": {"taints": null}}`)
	refuse(`{"spec": {"taints": [` + other + `, {"key": "another", "effect": "NoSchedule"}]}}`)
	refuse(`{"spec": {"taints": [` + other + `, {"key": "` + gateTaint + `", "effect": "NoExecute"}]}}`)
	refuse(`{"status": {"conditions": [{"type": "Ready", "status": "False"}]}}`, "status")
	refuse(`{"status": {"capacity": {"cpu": "1"}}}`, "status")
	testkit.Must(t,
		try(`{"spec": {"taints": [`+other+`, {"key": "`+gateTaint+`", "effect": "NoSchedule"}]}}`),
		try(`{"status": {"conditions": [{"type": "FabricReady", "status": "True"}]}}`, "status"))
}
