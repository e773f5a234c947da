package kubelet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
)

// Checkpoint is the name of the kubelet's record of allocations, among the device plugins' sockets.
const Checkpoint = "kubelet_internal_checkpoint"

// Allocation is one container's share of one resource.
type Allocation struct {
	PodUID, ContainerName, ResourceName string
	// DeviceIDs are by NUMA node.
	DeviceIDs map[int64][]string
	// AllocResp is the plugin's reply, as a protocol buffer.
	AllocResp []byte
}

// Given returns the host paths of the device nodes in the plugin's reply, and the names of its CDI devices without their kinds.
func (a Allocation) Given() []string {
	var reply pluginapi.ContainerAllocateResponse
	if proto.Unmarshal(a.AllocResp, &reply) != nil {
		return nil
	}
	var given, qualified []string
	for _, node := range reply.GetDevices() {
		given = append(given, node.GetHostPath())
	}
	for _, d := range reply.GetCdiDevices() {
		qualified = append(qualified, d.GetName())
	}
	for key, names := range reply.GetAnnotations() {
		if strings.HasPrefix(key, "cdi.k8s.io/") {
			qualified = append(qualified, strings.Split(names, ",")...)
		}
	}
	for _, name := range qualified {
		_, name, _ = strings.Cut(name, "=")
		given = append(given, name)
	}
	return given
}

// Annotation returns one of those in the plugin's reply, or "".
func (a Allocation) Annotation(key string) string {
	var reply pluginapi.ContainerAllocateResponse
	if proto.Unmarshal(a.AllocResp, &reply) != nil {
		return ""
	}
	return reply.GetAnnotations()[key]
}

// IDs returns the devices' ids, in no order.
func (a Allocation) IDs() []string { return slices.Concat(slices.Collect(maps.Values(a.DeviceIDs))...) }

// ReadAllocations reads the kubelet's checkpoint, which it replaces atomically
// before it creates a container. The pod-resources API would not do: it leaves
// out init containers and pods' UIDs.
func ReadAllocations(dir string) ([]Allocation, error) {
	return readAllocations(os.DirFS(dir), ".", dir)
}

// AllocationsIn is [ReadAllocations] among a node's files.
func AllocationsIn(node fs.FS, dir string) ([]Allocation, error) {
	return readAllocations(node, nodefs.Name(dir), dir)
}

func readAllocations(fsys fs.FS, name, dir string) ([]Allocation, error) {
	const limit = 64 << 20
	var checkpoint struct {
		Data *struct{ PodDeviceEntries []Allocation }
	}
	data, err := hostfs.Bytes(fsys, path.Join(name, Checkpoint), limit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &checkpoint)
	}
	if err == nil && checkpoint.Data == nil {
		err = errors.New("its format is unknown")
	}
	if err != nil {
		return nil, fmt.Errorf("read the kubelet's allocations from %s/%s: %w", dir, Checkpoint, err)
	}
	return checkpoint.Data.PodDeviceEntries, nil
}
