package dra

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/api/metadata"
	metadatav1alpha1 "k8s.io/dynamic-resource-allocation/api/metadata/v1alpha1"
	metadatav1beta1 "k8s.io/dynamic-resource-allocation/api/metadata/v1beta1"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/atomicfile"
	"github.com/fabricwire/fabricwire/internal/inventory"
)

// A pod reads its devices from Kubernetes' device metadata files, one for each
// request. They are derived from the grants like specs, and not left to the
// kubelet plugin library. That would never restore one, goes on without one that
// it cannot write, and takes longer to encode 32 devices than the rest of a prepare.

// metadataVersions have the same fields. A reader takes the first document that it knows.
var metadataVersions = []string{metadatav1beta1.SchemeGroupVersion.String(), metadatav1alpha1.SchemeGroupVersion.String()}

func (l layout) metadataDir() string { return filepath.Join(l.pluginDir, "metadata") }

func metadataFile(g *grant.Grant, request string) string {
	return requestEntry(g, request) + ".json"
}

func (l layout) metadataMount(g *grant.Grant, request string) cdi.Mount {
	mount := cdi.Mount{
		HostPath:      filepath.Join(l.metadataDir(), metadataFile(g, request)),
		ContainerPath: metadata.ResourceClaimFilePath(l.driver, g.Name, request),
	}
	if g.PodClaimName != "" {
		mount.ContainerPath = metadata.ResourceClaimTemplateFilePath(l.driver, g.PodClaimName, request)
	}
	return mount
}

// metadataWriter is used under the store's lock.
type metadataWriter struct {
	layout
	// devices holds each device's JSON as of one scan.
	scan    int
	devices map[string][]byte
}

// write makes a claim's files right. A running container keeps the file that it started with.
// isNew says that no spec mounts them yet.
func (w *metadataWriter) write(g *grant.Grant, now inventory.View, isNew bool) error {
	if w.devices == nil || w.scan != now.Scans {
		w.scan, w.devices = now.Scans, map[string][]byte{}
	}
	for _, request := range g.Requests() {
		path := w.metadataMount(g, request).HostPath
		if isNew && atomicfile.Create(path, w.encode(g, request, 1, now), 0o644) == nil {
			continue
		}
		var previous struct{ Metadata struct{ Generation int64 } }
		if old, err := os.ReadFile(path); err == nil {
			_ = json.NewDecoder(bytes.NewReader(old)).Decode(&previous)
			if bytes.Equal(old, w.encode(g, request, previous.Metadata.Generation, now)) {
				continue
			}
		}
		data := w.encode(g, request, previous.Metadata.Generation+1, now)
		if err := atomicfile.WriteWithDir(path, data, 0o644); err != nil {
			return fmt.Errorf("update device metadata: %w", err)
		}
	}
	return nil
}

func (w *metadataWriter) encode(g *grant.Grant, request string, generation int64, now inventory.View) []byte {
	var devices [][]byte
	document := metadatav1beta1.DeviceMetadata{
		ObjectMeta: metav1.ObjectMeta{Namespace: g.Namespace, Name: g.Name, UID: types.UID(g.UID), Generation: generation},
		Requests:   []metadatav1beta1.DeviceMetadataRequest{{}},
	}
	if g.PodClaimName != "" {
		document.PodClaimName = &g.PodClaimName
	}
	for _, h := range g.Holdings {
		if h.BaseRequest() == request {
			document.Requests[0].Name = h.Request
			devices = append(devices, w.device(h, now))
		}
	}
	list := bytes.Join(devices, []byte(","))
	var parts [][]byte
	for _, version := range metadataVersions {
		document.TypeMeta = metav1.TypeMeta{APIVersion: version, Kind: "DeviceMetadata"}
		// The request is the document's last object, and its devices go at its end.
		const end = "}]}"
		head, _ := json.Marshal(document)
		parts = append(parts, bytes.TrimSuffix(head, []byte(end)), []byte(`,"devices":[`), list, []byte("]"+end+"\n"))
	}
	return slices.Concat(parts...)
}

// device gives one that has gone no attributes.
func (w *metadataWriter) device(h grant.Holding, now inventory.View) []byte {
	if data, known := w.devices[h.Device]; known {
		return data
	}
	entry := metadatav1beta1.Device{Driver: w.driver, Pool: h.Pool, Name: h.Device}
	if d, found := now.Host.Find(h.Device); found {
		entry.Attributes = attributesOf(d)
		entry.Attributes["node"] = resourceapi.DeviceAttribute{StringValue: &d.Nodes[0].Path}
	}
	w.devices[h.Device], _ = json.Marshal(entry)
	return w.devices[h.Device]
}

// removeMetadataOf lists the directory only for a claim whose requests are not known.
func (l layout) removeMetadataOf(uid string, g *grant.Grant) error {
	if g == nil {
		return l.removeMetadata(func(file string) bool { return strings.HasPrefix(file, uid+"_") })
	}
	var errs []error
	for _, request := range g.Requests() {
		errs = append(errs, os.RemoveAll(filepath.Join(l.metadataDir(), metadataFile(g, request))))
	}
	return errors.Join(errs...)
}

// removeMetadata deletes the files that unwanted picks by name.
func (l layout) removeMetadata(unwanted func(file string) bool) error {
	var errs []error
	entries, _ := os.ReadDir(l.metadataDir())
	for _, entry := range entries {
		if unwanted(entry.Name()) {
			errs = append(errs, os.RemoveAll(filepath.Join(l.metadataDir(), entry.Name())))
		}
	}
	return errors.Join(errs...)
}
