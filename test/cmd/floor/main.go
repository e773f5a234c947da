// Command floor is the least that a DRA driver can do, for the benchmarks to compare with. It publishes the
// devices that it finds at its start, and writes one CDI spec for each claim. It checks and remembers nothing.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/dynamic-resource-allocation/deviceattribute"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
)

func main() {
	name := flag.String("driver-name", "floor.example.com", "`name` of the DRA driver")
	node := flag.String("node-name", "", "`name` of this Node")
	root := flag.String("root", "/", "read the host's sys and dev under this `directory`")
	klog.InitFlags(nil)
	flag.Parse()
	if err := run(*name, *node, *root); err != nil {
		log.Fatal(err)
	}
}

func run(name, node, root string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	host, err := device.Open(root)
	if err != nil {
		return err
	}
	snapshot, err := host.Scan()
	if err != nil {
		return err
	}
	client, err := newClient()
	if err != nil {
		return err
	}
	for _, dir := range []string{kubeletplugin.DefaultCDIDir, filepath.Join(kubeletplugin.KubeletPluginsDir, name)} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	helper, err := kubeletplugin.Start(ctx, plugin{name, snapshot},
		kubeletplugin.DriverName(name), kubeletplugin.NodeName(node), kubeletplugin.KubeClient(client),
		kubeletplugin.Serialize(false), kubeletplugin.HealthService(false))
	if err != nil {
		return err
	}
	defer helper.Stop()
	pools := map[string]resourceslice.Pool{node: {Slices: []resourceslice.Slice{sliceOf(snapshot)}}}
	if err := helper.PublishResources(ctx, resourceslice.DriverResources{Pools: pools}); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// newClient talks to the API server as fabricwire does: in protobuf, with no rate limit.
func newClient() (kubernetes.Interface, error) {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv(clientcmd.RecommendedConfigPathEnvVar))
	if err != nil {
		return nil, err
	}
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	return kubernetes.NewForConfig(config)
}

func sliceOf(snapshot device.Snapshot) (slice resourceslice.Slice) {
	for _, d := range snapshot.Devices {
		slice.Devices = append(slice.Devices, resourceapi.Device{
			Name: d.Name,
			Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
				"type":   {StringValue: new(string(d.Type))},
				"ibName": {StringValue: &d.IBName},

				deviceattribute.StandardDeviceAttributePCIBusID: {StringValue: &d.Address},
				deviceattribute.StandardDeviceAttributePCIeRoot: {StringValue: &d.Root},
			},
		})
	}
	return slice
}
