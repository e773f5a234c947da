package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/probe"
)

const (
	defaultMachine = "p5.48xlarge"

	example   = "deploy/examples/four-efas.yaml"
	podName   = "four-efas"
	namespace = "default"
)

// tour needs no readiness controller, but whoever keeps the cluster may want to try it.
func tour(t *terminal, kit lab.Kit, opts lab.Options, withController bool) *lab.Lab {
	t.check(os.Chdir(kit.Repository))
	machine, err := simulate.Lookup(opts.Machine)
	t.check(err)
	step("Starting Kubernetes and containerd in their own namespaces, on the simulated machine %s", machine.Name)
	l := lab.Start(t, kit, opts)
	l.LoadExampleImage(t)
	kubectl := func(args ...string) {
		fmt.Printf("$ kubectl %s\n%s", strings.Join(args, " "), l.Kubectl(t, args...))
	}
	kubectl("get", "nodes")

	step("Installing the chart")
	memlock := "unlimited"
	if ceiling := lab.MemlockCeiling(t); ceiling != probe.Unlimited {
		memlock = fmt.Sprint(ceiling / 2)
		fmt.Printf("Root on this machine may not raise memlock above %d bytes, so the demo sets %s in place of unlimited.\n", ceiling, memlock)
	}
	l.Install(t, "memlock: "+memlock, fmt.Sprintf("controller: {enabled: %t, replicas: 1}", withController),
		fmt.Sprintf("deviceClasses: {neuron: {enabled: %t}}", machine.Neurons > 0))
	kubectl("get", "pods", "--namespace", lab.DriverNamespace)
	if machine.Name != defaultMachine {
		machineTour(t, l)
		return l
	}

	devices := l.WaitForDevices(t, 32)
	step("The node's ResourceSlice has %d EFAs. The first 8:", len(devices))
	printDevices(t, devices[:8])

	step("A pod under the restricted Pod Security Standard claims 4 of them under one PCIe root")
	kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
	l.WaitForLine(t, func() string { return l.Kubectl(t, "get", "serviceaccounts") }, "default")
	allocated := watchAllocation(t, l)
	kubectl("apply", "-f", example)
	t.Cleanup(func() { l.Describe(t, namespace) })
	l.WaitForPhase(t, lab.Pod(namespace, podName), corev1.PodSucceeded)

	step("Its claim was given:")
	printDevices(t, slices.DeleteFunc(devices, func(d resourcev1.Device) bool { return !allocated()[d.Name] }))

	step("The pod saw those devices and no others, and its memlock limit:")
	kubectl("logs", podName)
	return l
}

// watchAllocation returns a function that waits for the first allocation in the namespace, and names its devices.
// A claim is deleted as soon as its pod has finished, so it may be gone before anybody could ask for it.
func watchAllocation(t *terminal, l *lab.Lab) func() map[string]bool {
	claims, err := l.Client.ResourceV1().ResourceClaims(namespace).Watch(t.Context(), metav1.ListOptions{})
	t.check(err)
	return sync.OnceValue(func() map[string]bool {
		defer claims.Stop()
		for event := range claims.ResultChan() {
			if claim, ok := event.Object.(*resourcev1.ResourceClaim); ok && claim.Status.Allocation != nil {
				names := map[string]bool{}
				for _, result := range claim.Status.Allocation.Devices.Results {
					names[result.Device] = true
				}
				return names
			}
		}
		t.Fatalf("the watch on ResourceClaims ended before one was allocated")
		return nil
	})
}

func printDevices(t *terminal, devices []resourcev1.Device) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "DEVICE\tTYPE\tVERBS NAME\tPCIE ROOT\tNUMA\tGBIT/S")
	for _, d := range devices {
		a := d.Attributes
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%d\n", d.Name, *a["type"].StringValue, *a["ibName"].StringValue,
			*a["resource.kubernetes.io/pcieRoot"].StringValue, *a["resource.kubernetes.io/numaNode"].IntValue, *a["rateGbps"].IntValue)
	}
	t.check(table.Flush())
}
