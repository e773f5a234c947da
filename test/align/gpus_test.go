package align

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const (
	gpuDriver = "gpu.nvidia.com"
	pciBusID  = "resource.kubernetes.io/pciBusID"
)

// gpuPlugin stands in for NVIDIA's kubelet plugin, so that pods with GPU claims start. It gives them nothing.
type gpuPlugin struct{ t *testing.T }

func (gpuPlugin) PrepareResourceClaims(_ context.Context, claims []*resourcev1.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		results[claim.UID] = kubeletplugin.PrepareResult{}
	}
	return results, nil
}

func (gpuPlugin) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range claims {
		results[claim.UID] = nil
	}
	return results, nil
}

func (p gpuPlugin) HandleError(_ context.Context, err error, msg string) { p.t.Log(msg, err) }

func (gpuPlugin) WatchHealthStatus(context.Context, chan<- kubeletplugin.DeviceHealthReport) error {
	return kubeletplugin.ErrHealthNotSupported
}

func startGPUDriver(t *testing.T, l *lab.Lab) {
	t.Helper()
	dir := filepath.Join(l.Options.KubeletDir, "plugins", gpuDriver)
	testkit.Must(t, os.MkdirAll(dir, 0o750))
	helper, err := kubeletplugin.Start(context.WithoutCancel(t.Context()), gpuPlugin{t},
		kubeletplugin.DriverName(gpuDriver), kubeletplugin.NodeName(lab.NodeName), kubeletplugin.KubeClient(l.Client),
		kubeletplugin.PluginDataDirectoryPath(dir), kubeletplugin.HealthService(false))
	testkit.Must(t, err)
	t.Cleanup(helper.Stop)
	l.Create(t, &resourcev1.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: gpuDriver},
		Spec: resourcev1.DeviceClassSpec{Selectors: []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{
			Expression: `device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type == "gpu"`,
		}}}},
	})
}

func rootOf(f simulate.Function) string {
	root, _, _ := strings.Cut(f.Parent, "/")
	return root
}

// gpuSlice describes a machine's GPUs as NVIDIA's driver does. They are listed in reverse, so that devices taken in
// order are never aligned by luck.
func gpuSlice(machine simulate.Machine) *resourcev1.ResourceSlice {
	slice := &resourcev1.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: "gpus"},
		Spec: resourcev1.ResourceSliceSpec{
			Driver: gpuDriver, NodeName: new(lab.NodeName), Pool: resourcev1.ResourcePool{Name: lab.NodeName, ResourceSliceCount: 1},
		},
	}
	for i := range machine.Others {
		f := machine.Others[len(machine.Others)-1-i]
		if f.Driver != "nvidia" {
			continue
		}
		slice.Spec.Devices = append(slice.Spec.Devices, resourcev1.Device{
			Name: fmt.Sprint("gpu-", len(slice.Spec.Devices)),
			Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
				"type":                            {StringValue: new("gpu")},
				"brand":                           {StringValue: new("Nvidia")},
				"driverVersion":                   {VersionValue: new("580.0.0")},
				pciBusID:                          {StringValue: new(f.Address)},
				"resource.kubernetes.io/pcieRoot": {StringValue: new(rootOf(f))},
				"resource.kubernetes.io/numaNode": {IntValue: new(int64(f.NUMANode))},
			},
			Capacity: map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{"memory": {Value: resource.MustParse("80Gi")}},
		})
	}
	return slice
}
