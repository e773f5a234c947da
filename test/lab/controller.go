package lab

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// ControllerCommand runs the controller outside a pod, with the installed chart's arguments, RBAC and policy.
func (l *Lab) ControllerCommand(t T) []string {
	t.Helper()
	const name = Release + "-controller"
	deployment, err := l.Client.AppsV1().Deployments(DriverNamespace).Get(t.Context(), name, metav1.GetOptions{})
	testkit.Must(t, err)
	return slices.Concat([]string{l.Kit.Fabricwire}, deployment.Spec.Template.Spec.Containers[0].Args,
		[]string{"--namespace", DriverNamespace, "--kubeconfig", l.KubeconfigFor(t, DriverNamespace, name), "--listen="})
}
