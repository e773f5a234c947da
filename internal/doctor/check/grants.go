package check

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"path"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/api/metadata"
	"k8s.io/dynamic-resource-allocation/devicemetadata"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
)

const metadataLimit = 4 << 20

// granted is a device as the container's claim describes it.
type granted struct {
	name, ibName string
	kind         device.Type
}

// readGrants returns the container's devices by node path. It goes by the node
// attribute rather than the driver's name, which is a setting.
func readGrants(fsys fs.FS) (map[string]granted, error) {
	files, err := fs.Glob(fsys, nodefs.Name(metadata.ContainerDir, "*/*/*/*"+metadata.MetadataFileSuffix))
	if err != nil {
		return nil, err
	}
	grants := map[string]granted{}
	for _, file := range files {
		var claim metadata.DeviceMetadata
		data, err := hostfs.Bytes(fsys, file, metadataLimit)
		if err == nil {
			err = devicemetadata.DecodeMetadataFromStream(json.NewDecoder(bytes.NewReader(data)), &claim)
		}
		if err != nil {
			return nil, fmt.Errorf("/%s: %w", file, err)
		}
		for _, request := range claim.Requests {
			for _, d := range request.Devices {
				attribute := func(name resourceapi.QualifiedName) string {
					if value := d.Attributes[name].StringValue; value != nil {
						return *value
					}
					return ""
				}
				if node := path.Clean(attribute("node")); path.Dir(node) == nodeDir {
					grants[node] = granted{name: d.Name, ibName: attribute("ibName"), kind: device.Type(attribute("type"))}
				}
			}
		}
	}
	return grants, nil
}
