package main

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/test/lab"
)

// machineTour is the tour for any simulated machine.
func machineTour(t *terminal, l *lab.Lab) {
	step("The driver finds these devices:")
	list, err := l.Exec(t, l.WaitForDriver(t), lab.DriverContainer, "fabricwire", "list")
	t.check(err)
	show("fabricwire list", list)

	var class string
	l.WaitFor(t, "a device in the node's ResourceSlice", func() error {
		devices := l.Devices(t)
		if len(devices) == 0 {
			return fmt.Errorf("%s has published none", lab.NodeName)
		}
		class = api.Pool{Name: api.PoolOf(devices[0])}.DeviceClass()
		return nil
	})
	step("A pod under the restricted Pod Security Standard claims one of the class %s, and sees only that:", class)
	l.Kubectl(t, "label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
	l.WaitForLine(t, func() string { return l.Kubectl(t, "get", "serviceaccounts") }, "default")
	t.Cleanup(func() { l.Describe(t, namespace) })
	pod := lab.Pod(namespace, "one-device", "one-device")
	l.Create(t, lab.Claim(namespace, pod.Name, lab.Request("device", class, 1)), pod)
	l.WaitForPhase(t, pod, corev1.PodRunning)
	fmt.Println(strings.Join(l.View(t, pod, "main").Paths(), "\n"))
	l.Kubectl(t, "delete", "pod,resourceclaim", pod.Name)
}
