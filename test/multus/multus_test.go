// Package multus_test tests the recipes in deploy/examples/multus. TestRealKernel runs that for macvlan and ipvlan.
package multus_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/multus"
)

const resourceAnnotation = "k8s.v1.cni.cncf.io/resourceName"

// plugins has the CNI plugin of each recipe.
var plugins = map[string]string{
	"macvlan.yaml": "macvlan", "ipoib.yaml": "ipoib", "virtual-function.yaml": "host-device", "any-function.yaml": "sriov",
}

// cniConfig is what a CNI plugin is told.
type cniConfig struct{ Type, Master, Device, DeviceID string }

func TestRecipes(t *testing.T) {
	for file, plugin := range plugins {
		t.Run(file, func(t *testing.T) { namesOneCard(t, multus.Read(t, file), plugin) })
	}
	if lab.Full() {
		prepare := func(ctx context.Context) (lab.Kit, error) { return multus.Prepare(ctx, lab.Options{}) }
		t.Run("on simulated cards", func(t *testing.T) { lab.Enter(t, prepare, onSimulatedCards) })
	}
}

// namesOneCard checks that the pod's network and its claim cannot lead to different cards.
func namesOneCard(t *testing.T, r *multus.Recipe, plugin string) {
	var config cniConfig
	testkit.Must(t, json.Unmarshal([]byte(r.Network.Spec.Config), &config))
	if config.Type != plugin {
		t.Errorf("the plugin is %q, want %s", config.Type, plugin)
	}
	if r.Pod.Annotations["k8s.v1.cni.cncf.io/networks"] != r.Network.Name || *r.Pod.Spec.ResourceClaims[0].ResourceClaimTemplateName != r.Template.Name {
		t.Errorf("the pod does not name the network %s and the template %s", r.Network.Name, r.Template.Name)
	}
	request := r.Template.Spec.Spec.Devices.Requests[0].Exactly
	if netdev := config.Master + config.Device; netdev != "" {
		if selector := request.Selectors[0].CEL.Expression; !strings.HasSuffix(selector, `netdev.orValue("") == "`+netdev+`"`) {
			t.Errorf("the network is on %s, but the claim selects %s", netdev, selector)
		}
		return
	}
	values, pool := poolValues(t), strings.TrimSuffix(request.DeviceClassName, ".fabricwire.io")
	for _, line := range []string{"name: " + pool, "extendedResourceName: " + r.Network.Annotations[resourceAnnotation]} {
		if !strings.Contains(values, " "+line+"\n") {
			t.Errorf("the values lack %q", line)
		}
	}
}

func poolValues(t *testing.T) string {
	values, err := os.ReadFile(multus.Path(t, "any-function-values.yaml"))
	testkit.Must(t, err)
	return string(values)
}

// recorder stands in for a CNI plugin that needs a real card.
const recorder = `#!/bin/sh
cat > "$0.$CNI_COMMAND"
echo '{"cniVersion": "1.0.0"}'
`

// cluster is a lab whose node has SR-IOV cards, and starts its pods through Multus.
type cluster struct{ *lab.Lab }

func onSimulatedCards(t *testing.T, kit lab.Kit) {
	c := cluster{lab.Start(t, kit, lab.Options{Machine: "sriov"})}
	testkit.Must(t, os.MkdirAll(multus.PluginDir, 0o755))
	for _, plugin := range []string{"sriov", "ipoib"} {
		testkit.Must(t, os.WriteFile(filepath.Join(multus.PluginDir, plugin), []byte(recorder), 0o755))
	}
	c.LoadExampleImage(t)
	// The runtime has read the new configuration by the time that the driver is ready.
	c.Command(t, "sh", "-ec", multus.Install(t, c.Lab))
	c.Install(t, lab.DefaultValues(t))

	t.Run("lint", func(t *testing.T) {
		for file := range plugins {
			if findings := c.Command(t, kit.Fabricwire, "lint", multus.Path(t, file)); findings != "" {
				t.Error(findings)
			}
		}
	})
	t.Run("named virtual function", c.namedFunction)
	t.Run("IPoIB", c.ipoib)
	c.Install(t, lab.DefaultValues(t), poolValues(t))
	t.Run("any function, by claim", c.anyFunctionByClaim)
	t.Run("any function, by limit", c.anyFunctionByLimit)
}

// namedFunction runs the real host-device plugin, on a veth that stands in for the function's interface.
func (c cluster) namedFunction(t *testing.T) {
	const mac = "02:00:00:00:00:20"
	c.Command(t, "ip", "link", "add", "ens2v0", "up", "address", mac, "type", "veth", "peer", "name", "wire")
	r := multus.Read(t, "virtual-function.yaml", `"whereabouts", "range"`, `"host-local", "subnet"`)
	r.Pod.Spec.Containers[0].Command[2] += "; echo ready; exec sleep inf"
	pod := c.start(t, r)
	if card := c.claimed(t, pod); attribute(card, "netdev") != "ens2v0" || attribute(card, "pciFunction") != "virtual" {
		t.Errorf("the pod got %v", &card)
	}
	logs := func() string { return c.Logs(t, pod, "main") }
	c.WaitForLine(t, logs, "ready")
	if out := logs(); strings.Count(out, "uverbs") != 1 || !strings.Contains(out, mac) || !strings.Contains(out, "inet 192.168.120.") {
		t.Errorf("want one card, and net1 with %s and an address, got:\n%s", mac, out)
	}
	c.DeletePods(t, pod)
	// The manual tells users to bring it up again.
	c.WaitForLine(t, func() string { return c.Command(t, "ip", "link") }, "ens2v0@", "<BROADCAST,MULTICAST,M-DOWN>")
}

func (c cluster) ipoib(t *testing.T) {
	card := c.claimed(t, c.start(t, withoutInterface(t, "ipoib.yaml", `"ib0"`, `"ibs1"`)))
	if master := told(t, "ipoib").Master; attribute(card, "type") != "infiniband" || attribute(card, "netdev") != master {
		t.Errorf("the plugin was given %q, but the pod got %v", master, &card)
	}
}

func (c cluster) anyFunctionByClaim(t *testing.T) {
	r := withoutInterface(t, "any-function.yaml")
	card := c.claimed(t, c.start(t, r))
	address := attribute(card, "resource.kubernetes.io/pciBusID")
	if attribute(card, "pciFunction") != "virtual" || attribute(card, "k8s.cni.cncf.io/deviceID") != address ||
		attribute(card, "k8s.cni.cncf.io/resourceName") != r.Network.Annotations[resourceAnnotation] {
		t.Errorf("the pod got %v", &card)
	}
	if id := told(t, "sriov").DeviceID; id != "" {
		t.Errorf("the plugin was given %q for %s, but the manual says that this Multus reads no claim's attributes", id, address)
	}
}

// anyFunctionByLimit shows why the manual has no such recipe: the plugin needs a PCI address, and is given the card's name.
func (c cluster) anyFunctionByLimit(t *testing.T) {
	r := withoutInterface(t, "any-function.yaml")
	name := corev1.ResourceName(r.Network.Annotations[resourceAnnotation])
	r.Pod.Spec.ResourceClaims = nil
	r.Pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{Limits: corev1.ResourceList{name: resource.MustParse("1")}}
	c.start(t, r)
	id := told(t, "sriov").DeviceID
	if !slices.Contains([]string{"1", "2", "3", "4"}, strings.TrimPrefix(id, "pci-0000-af-00-")) {
		t.Errorf("the plugin was given %q, want the name of one of the pool's cards", id)
	}
}

// withoutInterface reads a recipe whose plugin is the recorder.
func withoutInterface(t *testing.T, file string, oldnew ...string) *multus.Recipe {
	t.Helper()
	return multus.Read(t, file, append(oldnew, "ip address show net1", "exec sleep inf")...)
}

// start runs a recipe in a restricted namespace.
func (c cluster) start(t *testing.T, r *multus.Recipe) *corev1.Pod {
	t.Helper()
	r.Pod.Spec.TerminationGracePeriodSeconds = new(int64(1))
	return c.WaitForPhase(t, r.Create(t, c.Lab, c.Namespace(t)), corev1.PodRunning)
}

func (c cluster) claimed(t *testing.T, pod *corev1.Pod) resourcev1.Device {
	t.Helper()
	name, devices := c.Allocated(t, pod.Namespace, *pod.Status.ResourceClaimStatuses[0].ResourceClaimName)[0].Device, c.Devices(t)
	i := slices.IndexFunc(devices, func(d resourcev1.Device) bool { return d.Name == name })
	if i < 0 {
		t.Fatalf("no slice has %s", name)
	}
	return devices[i]
}

// told returns what Multus told a recorder for the latest pod.
func told(t *testing.T, plugin string) (config cniConfig) {
	t.Helper()
	content, err := os.ReadFile(fmt.Sprintf("%s/%s.ADD", multus.PluginDir, plugin))
	testkit.Must(t, err)
	testkit.Must(t, json.Unmarshal(content, &config))
	return config
}

func attribute(d resourcev1.Device, name resourcev1.QualifiedName) string {
	if value := d.Attributes[name].StringValue; value != nil {
		return *value
	}
	return ""
}
