package dra

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/api/metadata"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/atomicfile"
	"github.com/fabricwire/fabricwire/internal/grant"
)

// The library writes the files from which a pod reads its devices. Their CDI
// specs are derived here like any other, because it would never restore them.

func (l layout) metadataRoot() string { return filepath.Join(l.pluginDir, "dra-device-metadata") }

func metadataDirName(g *grant.Grant) string { return g.Namespace + "_" + g.Name }

func (l layout) metadataMount(g *grant.Grant, request string) cdi.Mount {
	mount := cdi.Mount{
		HostPath:      filepath.Join(l.metadataRoot(), metadataDirName(g), request, "metadata.json"),
		ContainerPath: metadata.ResourceClaimFilePath(l.driver, g.Name, request),
	}
	if g.PodClaimName != "" {
		mount.ContainerPath = metadata.ResourceClaimTemplateFilePath(l.driver, g.PodClaimName, request)
	}
	return mount
}

// metadataFileOps keeps the library out of the CDI directory, and spares its fsyncs.
func (l layout) metadataFileOps() kubeletplugin.MetadataFileOperations {
	return kubeletplugin.MetadataFileOperations{
		WriteFile: func(name string, data []byte, mode fs.FileMode) error {
			if filepath.Dir(name) == l.cdiDir {
				return nil
			}
			return atomicfile.Write(name, data, mode)
		},
		MkdirAll: func(dir string, _ fs.FileMode) error { return os.MkdirAll(dir, 0o775) },
		Glob:     func(string) ([]string, error) { return nil, nil },
	}
}

// preparedDevices is the answer to the kubelet.
func (l layout) preparedDevices(g *grant.Grant, host device.Snapshot) []kubeletplugin.Device {
	var devices []kubeletplugin.Device
	for _, h := range g.Holdings {
		out := kubeletplugin.Device{Requests: []string{h.Request}, PoolName: h.Pool, DeviceName: h.Device}
		if !g.ViaNRI {
			out.CDIDeviceIDs = []string{l.claimKind() + "=" + entryName(g, h)}
		}
		if h.ShareID != "" {
			out.ShareID = new(types.UID(h.ShareID))
		}
		if d, ok := host.Find(h.Device); ok {
			all := map[string]resourceapi.DeviceAttribute{"node": {StringValue: &d.Nodes[0].Path}}
			for name, value := range attributesOf(d) {
				all[string(name)] = value
			}
			out.Metadata = &kubeletplugin.DeviceMetadata{Attributes: all}
		}
		devices = append(devices, out)
	}
	return devices
}

// keepMetadata rewrites the files after a rename or renumbering, for the
// containers that start from then on. Its first pass covers the time before the
// driver started.
func (d *Driver) keepMetadata(ctx context.Context) error {
	var before device.Snapshot
	for {
		changed, now := d.inventory.Changed.Wait(), d.inventory.Current().Host
		err := d.store.With(func(ledger *grant.Ledger) error {
			for _, g := range ledger.All() {
				if devices := d.layout.preparedDevices(g, now); !reflect.DeepEqual(devices, d.layout.preparedDevices(g, before)) {
					d.updateMetadata(ctx, g, devices)
				}
			}
			return nil
		})
		if err == nil {
			before = now
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		}
	}
}

func (d *Driver) updateMetadata(ctx context.Context, g *grant.Grant, devices []kubeletplugin.Device) {
	done := map[string]bool{}
	for _, h := range g.Holdings {
		if done[h.Request] {
			continue
		}
		done[h.Request] = true
		own := slices.DeleteFunc(slices.Clone(devices), func(other kubeletplugin.Device) bool { return other.Requests[0] != h.Request })
		if err := d.helper.UpdateRequestMetadata(ctx, g.Namespace, g.Name, types.UID(g.UID), h.Request, own); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot update device metadata", "claim", g.String())
		}
	}
}
