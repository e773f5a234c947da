// Package multus_test tests the recipes in deploy/examples/multus. TestRealKernel runs that for macvlan and ipvlan.
package multus_test

import (
	"context"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/multus"
)

var cniDir = flag.String("cni", "", "a `directory` with the programs of test/tools/multus, whose Multus is later than 4.3.0 and so reads claims")

const resourceAnnotation = "k8s.v1.cni.cncf.io/resourceName"

// cniConfig is what a CNI plugin is told.
type cniConfig struct{ Type, Master, DeviceID string }

func TestRecipes(t *testing.T) {
	for file, plugin := range map[string]string{"macvlan.yaml": "macvlan", "ipoib.yaml": "ipoib", "virtual-function.yaml": "sriov"} {
		t.Run(file, func(t *testing.T) { namesOneCard(t, multus.Read(t, file), plugin) })
	}
	if lab.Full() {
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
	if config.Master != "" {
		if selector := request.Selectors[0].CEL.Expression; !strings.HasSuffix(selector, `netdev.orValue("") == "`+config.Master+`"`) {
			t.Errorf("the network is on %s, but the claim selects %s", config.Master, selector)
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
	values, err := os.ReadFile(multus.Path(t, "virtual-function-values.yaml"))
	testkit.Must(t, err)
	return string(values)
}

func prepare(ctx context.Context) (lab.Kit, error) {
	kit, err := multus.Prepare(ctx, lab.Options{})
	if *cniDir != "" {
		kit.CNI = *cniDir
	}
	return kit, err
}

// recorder stands in for a CNI plugin that needs a real card.
const recorder = `#!/bin/sh
cat > "$0.$CNI_COMMAND"
echo '{"cniVersion": "1.0.0"}'
`

func onSimulatedCards(t *testing.T, kit lab.Kit) {
	l := lab.Start(t, kit, lab.Options{Machine: "sriov"})
	testkit.Must(t, os.MkdirAll(multus.PluginDir, 0o755))
	for _, plugin := range []string{"sriov", "ipoib"} {
		testkit.Must(t, os.WriteFile(filepath.Join(multus.PluginDir, plugin), []byte(recorder), 0o755))
	}
	l.LoadExampleImage(t)
	l.Install(t, lab.DefaultValues(t), poolValues(t))
	l.Command(t, "sh", "-ec", multus.Install(t, l))

	t.Run("virtual function", func(t *testing.T) {
		r, card, told := run(t, l, "virtual-function.yaml", "sriov")
		address := attribute(card, "resource.kubernetes.io/pciBusID")
		if attribute(card, "pciFunction") != "virtual" || attribute(card, "k8s.cni.cncf.io/deviceID") != address ||
			attribute(card, "k8s.cni.cncf.io/resourceName") != r.Network.Annotations[resourceAnnotation] {
			t.Errorf("the pod got %v", &card)
		}
		if *cniDir != "" && told.DeviceID != address {
			t.Errorf("the pod has %s, but the plugin was given %q", address, told.DeviceID)
		}
		t.Logf("the pod has %s, and the plugin was given %q", address, told.DeviceID)
	})
	t.Run("IPoIB", func(t *testing.T) {
		_, card, told := run(t, l, "ipoib.yaml", "ipoib", `"ib0"`, `"ibs1"`)
		if attribute(card, "type") != "infiniband" || attribute(card, "netdev") != told.Master {
			t.Errorf("the plugin was given %q, but the pod got %v", told.Master, &card)
		}
	})
}

// run runs a recipe in a restricted namespace. It returns the card that the pod got, and what Multus told the plugin.
func run(t *testing.T, l *lab.Lab, file, plugin string, oldnew ...string) (r *multus.Recipe, card resourcev1.Device, told cniConfig) {
	t.Helper()
	if findings := l.Command(t, l.Kit.Fabricwire, "lint", multus.Path(t, file)); findings != "" {
		t.Error(findings)
	}
	// The recorder makes no interface.
	r = multus.Read(t, file, append(oldnew, "ip address show net1", "exec sleep inf")...)
	r.Pod.Spec.TerminationGracePeriodSeconds = new(int64(1))
	pod := l.WaitForPhase(t, r.Create(t, l, l.Namespace(t)), corev1.PodRunning)
	name := l.Allocated(t, pod.Namespace, *pod.Status.ResourceClaimStatuses[0].ResourceClaimName)[0].Device
	for _, d := range l.Devices(t) {
		if d.Name == name {
			card = d
		}
	}
	config, err := os.ReadFile(filepath.Join(multus.PluginDir, plugin+".ADD"))
	testkit.Must(t, err)
	testkit.Must(t, json.Unmarshal(config, &told))
	return r, card, told
}

func attribute(d resourcev1.Device, name resourcev1.QualifiedName) string {
	if value := d.Attributes[name].StringValue; value != nil {
		return *value
	}
	return ""
}
