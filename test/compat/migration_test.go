package compat

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const withAWSClass = "deviceClasses: {aws: {enabled: true}}"

func TestMigration(t *testing.T) {
	lab.Run(t, lab.Options{Machine: "p4d.24xlarge"}, func(t *testing.T, l *lab.Lab) {
		step(t, "from the device plugin and back", func(t *testing.T) { fromDevicePlugin(t, l) })
		step(t, "from DRANET under its name", func(t *testing.T) { fromDRANET(t, l) })
		step(t, "from the shared device plugin", func(t *testing.T) { fromSharedPlugin(t, l) })
	})
}

// fromDevicePlugin goes from AWS's plugin through each of fabricwire's modes, and all the way back.
func fromDevicePlugin(t *testing.T, l *lab.Lab) {
	ns := l.Namespace(t)
	stays, leaves := legacyPod(ns, "stays", 1), legacyPod(ns, "leaves", 1)
	killOldPlugin := startOldPlugin(t)
	l.Create(t, stays, leaves)
	kept, left := l.View(t, stays, "main").Paths(), l.View(t, leaves, "main").Paths()
	pid := l.PID(t, stays, "main")
	if len(kept) != 1 || len(left) != 1 {
		t.Fatalf("the old plugin gave %v and %v", kept, left)
	}

	step(t, "nothing is offered beside the old plugin", func(t *testing.T) {
		l.Install(t, quick, withAWSClass)
		waitForWithheld(t, l, 0, 4)
		saidEverywhere(t, l, "AWS's EFA device plugin")
	})

	limited, claimant := legacyPod(ns, "limited", 1), lab.Pod(ns, "claimant", "efa")
	var claimed []string
	step(t, "free cards are taken over once its socket is dead", func(t *testing.T) {
		killOldPlugin()
		waitForWithheld(t, l, 2, 2)
		waitForAllocatable(t, l, efa, 2)
		saidEverywhere(t, l, "pod "+ns+"/leaves still holds pci-")
	})
	step(t, "an AWS-style claim runs on them", func(t *testing.T) {
		l.Create(t, claimant, lab.Claim(ns, "efa", lab.Request("efa", "efa.networking.k8s.aws", 1,
			`device.attributes["dra.net"].pciDevice == "Elastic Fabric Adapter (EFA)" && device.attributes["dra.net"].rdma`)))
		claimed = served(t, l, claimant, 1, slices.Concat(kept, left)...)
		sameAsDRANET(t, l)
	})
	step(t, "a held card follows when its pod ends", func(t *testing.T) {
		l.DeletePods(t, leaves)
		waitForWithheld(t, l, 3, 1)
	})

	var limitedNodes []string
	step(t, "the driver is confined", func(t *testing.T) { confined(t, l) })
	step(t, "the chart switches to the device plugin", func(t *testing.T) {
		l.Install(t, quick, "api: device-plugin")
		waitForAllocatable(t, l, efa, 2)
		l.WaitFor(t, "the slices to go", func() error {
			if devices := l.Devices(t); len(devices) > 0 {
				return fmt.Errorf("%d devices are still in slices", len(devices))
			}
			return nil
		})
	})
	step(t, "the claim's pod still restarts and finishes", func(t *testing.T) {
		l.Create(t, limited)
		limitedNodes = served(t, l, limited, 1, slices.Concat(kept, claimed)...)
		restartsWith(t, l, claimant, claimed)
		l.DeletePods(t, claimant)
		waitForAllocatable(t, l, efa, 3)
		if log := l.DriverLog(t); strings.Contains(log, "forbidden") {
			t.Errorf("the device plugin lacks a right:\n%s", log)
		}
	})

	step(t, "wholly on DRA, the node lets the device plugin's pod keep its card, and then serves new limits through claims", func(t *testing.T) {
		l.Install(t, quick, "api: dra")
		waitForWithheld(t, l, 2, 1)
		waitForAllocatable(t, l, efa, 1)
		restartsWith(t, l, limited, limitedNodes)
		l.DeletePods(t, limited)
		waitForWithheld(t, l, 3, 1)
		waitForAllocatable(t, l, efa, 0)
		viaDRA := legacyPod(ns, "via-dra", 3)
		l.Create(t, viaDRA)
		served(t, l, viaDRA, 3, kept...)
		l.DeletePods(t, viaDRA)
	})

	step(t, "the old plugin gets the node back", func(t *testing.T) {
		startOldPlugin(t)
		waitForWithheld(t, l, 0, 4)
		l.Command(t, "helm", "uninstall", lab.Release, "--namespace", lab.DriverNamespace)
		after := legacyPod(ns, "after", 3)
		l.Create(t, after)
		if got := l.View(t, after, "main").Paths(); len(got) != 3 || slices.Contains(got, kept[0]) {
			t.Errorf("the last pod has %v, and the first %v", got, kept)
		}
	})
	if now := l.PID(t, stays, "main"); now != pid {
		t.Errorf("the first pod's process was %d and is now %d", pid, now)
	}
}

// sameAsDRANET compares the slices with those that DRANET published on a real p4d, if they are at hand.
func sameAsDRANET(t *testing.T, l *lab.Lab) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(l.Kit.Repository, "../shared/data/dranet-p4d-resourceslice.yaml"))
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	var published resourceapi.ResourceSliceList
	testkit.Must(t, errors.Join(err, yaml.Unmarshal(data, &published)))
	want, got := map[string]attributes{}, map[string]attributes{}
	for _, d := range published.Items[0].Spec.Devices {
		if *d.Attributes["dra.net/rdma"].BoolValue {
			want[d.Name] = d.Attributes
		}
	}
	for _, d := range l.Devices(t) {
		got[d.Name] = attributes{}
		for name, value := range d.Attributes {
			if strings.HasPrefix(string(name), "dra.net/") || name == "resource.kubernetes.io/pcieRoot" {
				got[d.Name][name] = value
			}
		}
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the attributes are %v, and DRANET's %v", got, want)
	}
	t.Logf("compared %d EFAs with DRANET's", len(want))
}

func fromDRANET(t *testing.T, l *lab.Lab) {
	ns := l.Namespace(t)
	l.WaitFor(t, "any earlier driver to go", func() error {
		if pods := l.DriverPods(t); len(pods) > 0 {
			return fmt.Errorf("%s is still there", pods[0].Name)
		}
		return l.Client.ResourceV1().ResourceSlices().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{})
	})
	stopDRANET := startOldDriver(t, l)
	old := lab.Pod(ns, "old", "old")
	l.Create(t, &resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "dranet"}}, lab.Claim(ns, "old", lab.Request("efa", "dranet", 1)), old)
	l.WaitForPhase(t, old, corev1.PodRunning)

	standsBy := func(t *testing.T, cause string) {
		t.Helper()
		l.WaitForEvent(t, metav1.NamespaceDefault, lab.NodeName, "SecondAllocator", cause)
		sockets, err := filepath.Glob(l.Options.KubeletDir + "/plugins_registry/dra.net-*-reg.sock")
		if devices := l.Devices(t); err != nil || len(sockets) > 0 || len(devices) > 1 {
			t.Fatalf("the driver has sockets %v, and %d devices are published (%v)", sockets, len(devices), err)
		}
	}
	step(t, "it neither registers nor publishes beside DRANET", func(t *testing.T) {
		l.Install(t, quick, withAWSClass, "driverName: dra.net")
		standsBy(t, "DRANET")
		l.WaitForDevices(t, 1)
	})
	step(t, "nor while DRANET's claim is in use", func(t *testing.T) {
		stopDRANET()
		standsBy(t, "pod "+ns+"/old still holds")
	})
	step(t, "it lets that pod finish, and serves AWS's class", func(t *testing.T) {
		l.DeletePods(t, old)
		l.WaitForDevices(t, 4)
		pod := lab.Pod(ns, "new", "new")
		l.Create(t, pod, lab.Claim(ns, "new", lab.Request("efa", "efa.networking.k8s.aws", 0,
			`device.driver == "dra.net" && device.attributes["dra.net"].pciVendor == "Amazon.com, Inc."`)))
		served(t, l, pod, 4)
		if found := doctor(t, l); found != "" {
			t.Errorf("doctor takes the driver's own claim for a conflict: %s", found)
		}
	})
}

// fromSharedPlugin is wholly on DRA, where fabricwire has no device plugin that would make the kubelet write its checkpoint.
func fromSharedPlugin(t *testing.T, l *lab.Lab) {
	const shared = "rdma/hca_shared_devices_a"
	ns := l.Namespace(t)
	l.SetMachine(t, "infiniband")
	l.Install(t, quick, "api: dra")
	// The kubelet would take 30 s to remove the slices that were published under DRANET's name.
	l.Kubectl(t, "delete", "resourceslices", "--field-selector", "spec.driver=dra.net")
	kill := (&oldPlugin{devices: hardware(t)[:2], slots: 100}).start(t, "hca_shared_devices_a.sock", shared)
	step(t, "nothing is offered beside it", func(t *testing.T) {
		waitForWithheld(t, l, 0, 12)
		saidEverywhere(t, l, "the device plugin for "+shared)
	})

	pod := lab.Pod(ns, "early")
	pod.Spec.InitContainers = []corev1.Container{limit(lab.Container("init"), shared, 1)}
	l.Create(t, pod)
	if nodes := l.View(t, pod, "init").Nodes; len(nodes) != 2 {
		t.Fatalf("the init container has %v", nodes)
	}
	step(t, "an init container keeps the cards behind its id until its pod ends", func(t *testing.T) {
		kill()
		waitForWithheld(t, l, 10, 2)
		saidEverywhere(t, l, "the pod with uid "+string(pod.UID)+" still holds pci-")
		l.DeletePods(t, pod)
		waitForWithheld(t, l, 12, 0)
	})
}
