// Package compat tests what users of AWS's device plugin and DRA driver meet when they move to fabricwire.
package compat

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const (
	efa = "vpc.amazonaws.com/efa"
	// memlock is what quick sets. It is not the limit that containers inherit in the lab.
	memlock = 3 << 20
	quick   = "{memlock: 3Mi, takeoverDelay: 2s, controller: {enabled: false}}"
)

type attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute

// step runs a subtest that the later ones build on.
func step(t *testing.T, name string, body func(t *testing.T)) {
	t.Helper()
	if !t.Run(name, body) {
		t.FailNow()
	}
}

func hardware(t *testing.T) []device.Device {
	t.Helper()
	host, err := device.Open(lab.HardwareRoot)
	testkit.Must(t, err)
	snapshot, err := host.Scan()
	testkit.Must(t, err)
	return snapshot.Devices
}

func limit(c corev1.Container, name corev1.ResourceName, count int64) corev1.Container {
	c.Resources.Limits = corev1.ResourceList{name: *resource.NewQuantity(count, resource.DecimalSI)}
	return c
}

// legacyPod asks for EFAs as pods written for AWS's device plugin do.
func legacyPod(namespace, name string, count int64) *corev1.Pod {
	pod := lab.Pod(namespace, name)
	pod.Spec.Containers[0] = limit(pod.Spec.Containers[0], efa, count)
	return pod
}

// served checks that a pod's main container got count devices from fabricwire, none of them in taken, and returns their nodes.
func served(t *testing.T, l *lab.Lab, pod *corev1.Pod, count int, taken ...string) []string {
	t.Helper()
	view := l.View(t, pod, "main")
	if len(view.Nodes) != count || view.Memlock != memlock {
		t.Fatalf("%s has %v and a memlock limit of %d, want %d devices and %d", pod.Name, view.Nodes, view.Memlock, count, memlock)
	}
	for _, node := range view.Nodes {
		if node.Open != "ENXIO" || slices.Contains(taken, node.Path) {
			t.Fatalf("%s has %v; other pods have %v", pod.Name, node, taken)
		}
	}
	return view.Paths()
}

// restartsWith checks that a container comes back with the same devices, and its limit.
func restartsWith(t *testing.T, l *lab.Lab, pod *corev1.Pod, nodes []string) {
	t.Helper()
	l.RestartContainer(t, pod, "main")
	if got := served(t, l, pod, len(nodes)); !slices.Equal(got, nodes) {
		t.Fatalf("%s restarted with %v, and had %v", pod.Name, got, nodes)
	}
}

func waitForAllocatable(t *testing.T, l *lab.Lab, name corev1.ResourceName, want int64) {
	t.Helper()
	l.WaitFor(t, fmt.Sprintf("%d allocatable %s", want, name), func() error {
		node, err := l.Client.CoreV1().Nodes().Get(t.Context(), lab.NodeName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if got := node.Status.Allocatable[name]; got.Value() != want {
			return fmt.Errorf("there are %d", got.Value())
		}
		return nil
	})
}

// waitForWithheld waits for slices with that many devices on offer, and the rest tainted for a conflict.
func waitForWithheld(t *testing.T, l *lab.Lab, offered, withheld int) {
	t.Helper()
	l.WaitFor(t, fmt.Sprintf("%d offered and %d withheld devices", offered, withheld), func() error {
		counts := map[string]int{}
		for _, d := range l.Devices(t) {
			if len(d.Taints) == 0 {
				counts["offered"]++
			} else {
				counts[d.Taints[0].Value]++
			}
		}
		if counts["offered"] != offered || counts["second-allocator"] != withheld {
			return fmt.Errorf("there are %v", counts)
		}
		return nil
	})
}

type nodeStatus struct {
	State, API, Cause  string
	Published, Healthy int
}

func waitForStatus(t *testing.T, l *lab.Lab, what string, check func(nodeStatus) bool) {
	t.Helper()
	l.WaitFor(t, "status to show "+what, func() error {
		// It exits 1 for a node that is not ready.
		out, failure := l.Try(t, "", l.Kit.Fabricwire, "status", "--all", "-o", "json")
		var status struct{ Nodes []nodeStatus }
		if err := json.Unmarshal([]byte(out), &status); err != nil {
			return errors.Join(err, failure)
		}
		if len(status.Nodes) != 1 || !check(status.Nodes[0]) {
			return fmt.Errorf("it shows %s", out)
		}
		return nil
	})
}

// doctor returns the errors that doctor finds in the runtime layer, from the driver's pod.
func doctor(t *testing.T, l *lab.Lab) string {
	t.Helper()
	out, failure := l.Exec(t, l.WaitForDriver(t), lab.DriverContainer, "fabricwire", "doctor", "--checks=runtime", "-o", "json")
	var report struct {
		Findings []struct{ Code, Severity, Message string }
	}
	if err := json.Unmarshal([]byte(out), &report); err != nil {
		t.Fatal(errors.Join(err, failure))
	}
	var found []string
	for _, f := range report.Findings {
		if f.Severity == "error" {
			found = append(found, f.Code+": "+f.Message)
		}
	}
	return strings.Join(found, "\n")
}

// saidEverywhere checks that an Event, status and doctor all name a conflict.
func saidEverywhere(t *testing.T, l *lab.Lab, text string) {
	t.Helper()
	l.WaitForEvent(t, metav1.NamespaceDefault, lab.NodeName, "SecondAllocator", text)
	waitForStatus(t, l, text, func(s nodeStatus) bool { return strings.Contains(s.Cause, text) })
	if found := doctor(t, l); !strings.HasPrefix(found, "second-allocator: ") || !strings.Contains(found, text) {
		t.Errorf("doctor found %q, want %q", found, text)
	}
}
