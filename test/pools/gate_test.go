package pools

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// gateIsConfined tries the rights that controller.verify gives. The controller is stopped, so that it tests no node meanwhile.
func gateIsConfined(t *testing.T, l *lab.Lab, values []string) {
	config := rest.CopyConfig(l.Config)
	config.Impersonate.UserName = "system:serviceaccount:" + lab.DriverNamespace + ":" + lab.Release + "-controller"
	client := kubernetes.NewForConfigOrDie(config)
	answer := func(namespace string) func() string {
		return func() string {
			_, err := client.CoreV1().Pods(namespace).Create(t.Context(), lab.Pod(namespace, "test"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			return fmt.Sprint(err)
		}
	}
	ns := l.PrivilegedNamespace(t)
	mustSay(t, answer(ns)(), "cannot create")
	testkit.Must(t, l.Helm(t, append(values, "controller: {replicas: 0, verify: {image: example.com/tools, namespace: "+ns+"}}")))
	l.WaitForLine(t, answer(ns), "only where they are restricted")
	l.Kubectl(t, "label", "--overwrite", "namespace", ns, "pod-security.kubernetes.io/enforce=restricted")
	l.WaitForLine(t, answer(ns), "<nil>")
	mustSay(t, answer(lab.DriverNamespace)(), "cannot create")
}
