package lab

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// Where the chart goes, and what it names there.
const (
	Release         = "fabricwire"
	DriverNamespace = "fabricwire"
	DriverContainer = "node"
	chartDir        = "deploy/helm/fabricwire"
	driverSelector  = "app.kubernetes.io/name=fabricwire,app.kubernetes.io/component=node"
)

// Install installs or upgrades the chart, and waits until only new, ready driver pods are left.
// Each of values is a YAML document, merged over the last; those of an earlier call are forgotten.
func (l *Lab) Install(t T, values ...string) {
	t.Helper()
	testkit.Must(t, l.Helm(t, values))
	if !l.Options.ControlPlaneOnly {
		l.WaitForDriver(t)
	}
}

// Helm is Install without the wait. flags go to `helm upgrade --install`.
func (l *Lab) Helm(t T, values []string, flags ...string) error {
	t.Helper()
	return l.helm(t, l.Kit.Repository, driverTag, values, flags)
}

// helm installs the chart of a source tree, with the driver's image of the given tag.
func (l *Lab) helm(t T, tree, tag string, values, flags []string) error {
	t.Helper()
	l.ensureNamespace(t, DriverNamespace, "privileged")
	sys := HardwareRoot + "/sys"
	if l.Options.RealHardware {
		sys = "/sys"
	}
	// The kubelet probes at most once a period, so the period is how long each roll-out takes.
	base := fmt.Sprintf(`
image: {repository: %s, tag: %s, pullPolicy: Never}
paths: {sys: %s, kubelet: %s, cdi: %[6]s}
controller: {enabled: false}
node:
  readinessProbe: {periodSeconds: 1, timeoutSeconds: %[5]d}
  livenessProbe: {timeoutSeconds: %[5]d, initialDelaySeconds: %[5]d}
`, driverRepository, tag, sys, l.Options.KubeletDir, int(l.Options.Timeout.Seconds()/6), l.Options.CDIDir)
	args := []string{"upgrade", "--install", Release, filepath.Join(tree, chartDir),
		"--namespace", DriverNamespace, "--reset-values", "--force-conflicts", "--disable-openapi-validation"}
	for i, document := range append([]string{base}, values...) {
		path := fmt.Sprintf("%s/values-%d.yaml", stateDir, i)
		testkit.Must(t, os.WriteFile(path, []byte(document), 0o644))
		args = append(args, "--values", path)
	}
	_, err := l.Try(t, "", "helm", append(args, flags...)...)
	return err
}

// WaitForDriver waits until the driver has rolled out and each node has just a ready pod. It returns the first node's.
func (l *Lab) WaitForDriver(t T) (pod *corev1.Pod) {
	t.Helper()
	defer func() {
		if pod == nil {
			l.Describe(t, DriverNamespace)
		}
	}()
	l.WaitFor(t, "the driver to roll out", func() error {
		sets, err := l.Client.AppsV1().DaemonSets(DriverNamespace).List(t.Context(), metav1.ListOptions{LabelSelector: driverSelector})
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(sets.Items, rollingOut); i >= 0 {
			return fmt.Errorf("the DaemonSet's status is %+v", sets.Items[i].Status)
		}
		var ready []*corev1.Pod
		for _, n := range l.Nodes() {
			one, err := n.readyDriver(t)
			if err != nil {
				return err
			}
			ready = append(ready, one)
		}
		pod = ready[0]
		return nil
	})
	return pod
}

// WaitForDriver waits until the node has just one driver pod, which is ready, and returns it.
func (n *Node) WaitForDriver(t T) (pod *corev1.Pod) {
	t.Helper()
	n.lab.WaitFor(t, "the driver on "+n.Name, func() (err error) {
		pod, err = n.readyDriver(t)
		return err
	})
	return pod
}

func (n *Node) readyDriver(t T) (*corev1.Pod, error) {
	t.Helper()
	pods := n.DriverPods(t)
	if len(pods) != 1 || pods[0].DeletionTimestamp != nil || !ContainerStatus(pods[0], DriverContainer).Ready {
		return nil, fmt.Errorf("%s has %d driver pods, and not just a ready one", n.Name, len(pods))
	}
	return pods[0], nil
}

func rollingOut(set appsv1.DaemonSet) bool {
	return set.Status.ObservedGeneration != set.Generation || set.Status.UpdatedNumberScheduled != set.Status.DesiredNumberScheduled
}

// DriverPods returns the pods of the driver's DaemonSet, oldest first.
func (l *Lab) DriverPods(t T) []*corev1.Pod {
	t.Helper()
	list, err := l.Client.CoreV1().Pods(DriverNamespace).List(t.Context(), metav1.ListOptions{LabelSelector: driverSelector})
	testkit.Must(t, err)
	var pods []*corev1.Pod
	for i := range list.Items {
		pods = append(pods, &list.Items[i])
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return pods
}

// DriverPods returns the driver's pods that are bound to the node, oldest first.
func (n *Node) DriverPods(t T) []*corev1.Pod {
	t.Helper()
	return slices.DeleteFunc(n.lab.DriverPods(t), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != n.Name })
}

// DriverLog is that of the first node.
func (l *Lab) DriverLog(t T) string {
	t.Helper()
	return l.first.DriverLog(t)
}

// DriverLog returns the log of the node's newest driver pod.
func (n *Node) DriverLog(t T) string {
	t.Helper()
	pods := n.DriverPods(t)
	if len(pods) == 0 {
		return ""
	}
	return n.lab.Logs(t, pods[len(pods)-1], DriverContainer)
}

// Devices returns the devices in all ResourceSlices, sorted by name.
func (l *Lab) Devices(t T) []resourcev1.Device {
	t.Helper()
	list, err := l.Client.ResourceV1().ResourceSlices().List(t.Context(), metav1.ListOptions{})
	testkit.Must(t, err)
	var devices []resourcev1.Device
	for _, slice := range list.Items {
		devices = append(devices, slice.Spec.Devices...)
	}
	slices.SortFunc(devices, func(a, b resourcev1.Device) int { return cmp.Compare(a.Name, b.Name) })
	return devices
}

// WaitForDevices waits until exactly n devices without a taint are published, and returns them.
func (l *Lab) WaitForDevices(t T, n int) (devices []resourcev1.Device) {
	t.Helper()
	l.WaitFor(t, fmt.Sprintf("%d published devices", n), func() error {
		devices = slices.DeleteFunc(l.Devices(t), func(d resourcev1.Device) bool { return len(d.Taints) > 0 })
		if len(devices) != n {
			return fmt.Errorf("there are %d", len(devices))
		}
		return nil
	})
	return devices
}

// Allocated waits until a claim is allocated, and returns its devices.
func (l *Lab) Allocated(t T, namespace, claim string) (results []resourcev1.DeviceRequestAllocationResult) {
	t.Helper()
	l.WaitFor(t, "claim "+claim+" to be allocated", func() error {
		current, err := l.Client.ResourceV1().ResourceClaims(namespace).Get(t.Context(), claim, metav1.GetOptions{})
		if err != nil || current.Status.Allocation == nil {
			return cmp.Or(err, errors.New("it is pending"))
		}
		results = current.Status.Allocation.Devices.Results
		return nil
	})
	return results
}
