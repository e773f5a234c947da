package limits

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// gpuPlugin stands in for NVIDIA's DRA driver. It gives containers nothing.
type gpuPlugin struct {
	mu sync.Mutex
	// prepared counts the GPUs of each pod.
	prepared map[types.UID]int
}

func (c cluster) startGPUDriver(t *testing.T) *gpuPlugin {
	t.Helper()
	plugin := &gpuPlugin{prepared: map[types.UID]int{}}
	testkit.Must(t, os.MkdirAll(filepath.Join(c.Options.KubeletDir, "plugins", gpuDriver), 0o750))
	// It must outlast the test's context, to unprepare the claims that the clean-up deletes.
	ctx := context.WithoutCancel(t.Context())
	helper, err := kubeletplugin.Start(ctx, plugin, kubeletplugin.DriverName(gpuDriver), kubeletplugin.NodeName(lab.NodeName),
		kubeletplugin.KubeClient(c.Client), kubeletplugin.HealthService(false))
	testkit.Must(t, err)
	t.Cleanup(helper.Stop)

	_, gpus := hardware(t)
	var slice resourceslice.Slice
	for i := range gpus {
		slice.Devices = append(slice.Devices, resourcev1.Device{Name: fmt.Sprint("gpu-", i)})
	}
	testkit.Must(t, helper.PublishResources(ctx, resourceslice.DriverResources{
		Pools: map[string]resourceslice.Pool{lab.NodeName: {Slices: []resourceslice.Slice{slice}}},
	}))
	c.Create(t, &resourcev1.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: gpuDriver},
		Spec: resourcev1.DeviceClassSpec{
			Selectors:            []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: `device.driver == "` + gpuDriver + `"`}}},
			ExtendedResourceName: new(gpuResource),
		},
	})
	return plugin
}

func (p *gpuPlugin) preparedFor(pod *corev1.Pod) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.prepared[pod.UID]
}

func (p *gpuPlugin) PrepareResourceClaims(_ context.Context, claims []*resourcev1.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		results[claim.UID] = kubeletplugin.PrepareResult{}
		for _, pod := range claim.Status.ReservedFor {
			p.prepared[pod.UID] = len(claim.Status.Allocation.Devices.Results)
		}
	}
	return results, nil
}

func (*gpuPlugin) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range claims {
		results[claim.UID] = nil
	}
	return results, nil
}

func (*gpuPlugin) HandleError(context.Context, error, string) {}

func (*gpuPlugin) WatchHealthStatus(context.Context, chan<- kubeletplugin.DeviceHealthReport) error {
	return kubeletplugin.ErrHealthNotSupported
}
