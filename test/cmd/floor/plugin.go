package main

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/fabricwire/fabricwire/device"
)

type plugin struct {
	name string
	host device.Snapshot
}

func (p plugin) specPath(claim types.UID) string {
	return filepath.Join(kubeletplugin.DefaultCDIDir, p.name+"_"+string(claim)+".json")
}

func (p plugin) PrepareResourceClaims(_ context.Context, claims []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		devices, err := p.prepare(claim)
		results[claim.UID] = kubeletplugin.PrepareResult{Devices: devices, Err: err}
	}
	return results, nil
}

func (p plugin) prepare(claim *resourceapi.ResourceClaim) (devices []kubeletplugin.Device, err error) {
	spec := specs.Spec{Version: "0.5.0", Kind: p.name + "/claim"}
	for _, result := range claim.Status.Allocation.Devices.Results {
		found, _ := p.host.Find(result.Device)
		entry := specs.Device{Name: string(claim.UID) + "_" + result.Device}
		for _, node := range found.Nodes {
			entry.ContainerEdits.DeviceNodes = append(entry.ContainerEdits.DeviceNodes, &specs.DeviceNode{Path: node.Path})
		}
		spec.Devices = append(spec.Devices, entry)
		devices = append(devices, kubeletplugin.Device{
			Requests: []string{result.Request}, PoolName: result.Pool, DeviceName: result.Device, ShareID: result.ShareID,
			CDIDeviceIDs: []string{spec.Kind + "=" + entry.Name},
		})
	}
	content, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	// The runtime reads the directory at any moment, so even the floor may not show it half a file.
	path := p.specPath(claim.UID)
	if err := os.WriteFile(path+".tmp", content, 0o644); err != nil {
		return nil, err
	}
	return devices, os.Rename(path+".tmp", path)
}

func (p plugin) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range claims {
		if results[claim.UID] = os.Remove(p.specPath(claim.UID)); errors.Is(results[claim.UID], fs.ErrNotExist) {
			results[claim.UID] = nil
		}
	}
	return results, nil
}

func (plugin) HandleError(ctx context.Context, err error, msg string) {
	klog.FromContext(ctx).Error(err, msg)
}

func (plugin) WatchHealthStatus(context.Context, chan<- kubeletplugin.DeviceHealthReport) error {
	return errors.ErrUnsupported
}
