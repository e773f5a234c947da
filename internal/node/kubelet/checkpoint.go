package kubelet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// Allocation is one container's share of one resource.
type Allocation struct {
	PodUID, ContainerName, ResourceName string
	// DeviceIDs are by NUMA node.
	DeviceIDs map[int64][]string
}

// IDs returns the devices' ids, in no order.
func (a Allocation) IDs() []string { return slices.Concat(slices.Collect(maps.Values(a.DeviceIDs))...) }

// ReadAllocations reads the kubelet's checkpoint, which it replaces atomically
// before it creates a container. The pod-resources API would not do: it leaves
// out init containers and pods' UIDs.
func ReadAllocations(dir string) ([]Allocation, error) {
	const file, limit = "kubelet_internal_checkpoint", 64 << 20
	var checkpoint struct {
		Data *struct{ PodDeviceEntries []Allocation }
	}
	data, err := hostfs.Bytes(os.DirFS(dir), file, limit)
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
		return nil, fmt.Errorf("read the kubelet's allocations from %s/%s: %w", dir, file, err)
	}
	return checkpoint.Data.PodDeviceEntries, nil
}
