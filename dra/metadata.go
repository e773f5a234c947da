package dra

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/api/metadata"
	metadatav1alpha1 "k8s.io/dynamic-resource-allocation/api/metadata/v1alpha1"
	metadatav1beta1 "k8s.io/dynamic-resource-allocation/api/metadata/v1beta1"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/atomicfile"
)

// A pod reads its devices from Kubernetes' device metadata files, one for each
// request. They are derived from the grants like specs, and not left to the
// kubelet plugin library. That would never restore one, and goes on without one that
// it cannot write.

// metadataVersions have the same fields. A reader takes the first document that it knows.
var metadataVersions = []string{metadatav1beta1.SchemeGroupVersion.String(), metadatav1alpha1.SchemeGroupVersion.String()}

// sharedLabel lets any container read a file that is mounted into it. A file otherwise has its directory's
// type, which under container-selinux can be container_var_lib_t, and a runtime relabels no mount of a CDI spec.
const sharedLabel = "system_u:object_r:container_file_t:s0"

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

// writeMetadata makes a claim's files right. A running container keeps the file that it started with.
// isNew says that no spec mounts them yet.
func (l layout) writeMetadata(g *grant.Grant, host device.Snapshot, isNew bool) error {
	for _, request := range g.Requests() {
		path := l.metadataMount(g, request).HostPath
		if err := writeDocument(path, l.metadataOf(g, request, host), isNew); err != nil {
			return fmt.Errorf("update device metadata: %w", err)
		}
		// This fails where there is no SELinux, or no such type and so no such denial.
		_ = unix.Setxattr(path, "security.selinux", []byte(sharedLabel), 0)
	}
	return nil
}

func writeDocument(path string, document metadatav1beta1.DeviceMetadata, isNew bool) error {
	if isNew && atomicfile.Create(path, encodeMetadata(document, 1), 0o644) == nil {
		return nil
	}
	old, previous := readDocument(path)
	if bytes.Equal(old, encodeMetadata(document, previous.Generation)) {
		return nil
	}
	return atomicfile.WriteWithDir(path, encodeMetadata(document, previous.Generation+1), 0o644)
}

// readDocument returns as much as can be read of a metadata file.
func readDocument(path string) ([]byte, metav1.ObjectMeta) {
	var document struct{ Metadata metav1.ObjectMeta }
	data, _ := os.ReadFile(path)
	_ = json.NewDecoder(bytes.NewReader(data)).Decode(&document)
	return data, document.Metadata
}

// claimName reads a claim's name from its metadata files.
func (l layout) claimName(uid string) (types.NamespacedName, bool) {
	entries, _ := os.ReadDir(l.metadataDir())
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), uid+"_") {
			continue
		}
		if _, claim := readDocument(filepath.Join(l.metadataDir(), entry.Name())); claim.Name != "" {
			return types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}, true
		}
	}
	return types.NamespacedName{}, false
}

// metadataOf gives a device that has gone no attributes.
func (l layout) metadataOf(g *grant.Grant, request string, host device.Snapshot) metadatav1beta1.DeviceMetadata {
	var described metadatav1beta1.DeviceMetadataRequest
	for _, h := range g.Holdings {
		if h.BaseRequest() != request {
			continue
		}
		entry := metadatav1beta1.Device{Driver: l.driver, Pool: h.Pool, Name: h.Device}
		if d, found := host.Find(h.Device); found {
			entry.Attributes = api.AttributesOf(d)
			entry.Attributes["node"] = resourceapi.DeviceAttribute{StringValue: &d.Nodes[0].Path}
		}
		described.Name, described.Devices = h.Request, append(described.Devices, entry)
	}
	document := metadatav1beta1.DeviceMetadata{
		ObjectMeta: metav1.ObjectMeta{Namespace: g.Namespace, Name: g.Name, UID: types.UID(g.UID)},
		Requests:   []metadatav1beta1.DeviceMetadataRequest{described},
	}
	if g.PodClaimName != "" {
		document.PodClaimName = &g.PodClaimName
	}
	return document
}

// encodeMetadata returns the document in each version, one to a line. They are
// encoded side by side, since that is the longest step in preparing a large claim.
func encodeMetadata(document metadatav1beta1.DeviceMetadata, generation int64) []byte {
	document.Generation = generation
	lines := make([][]byte, len(metadataVersions))
	var encoding sync.WaitGroup
	for i, version := range metadataVersions {
		versioned := document
		versioned.TypeMeta = metav1.TypeMeta{APIVersion: version, Kind: "DeviceMetadata"}
		encoding.Go(func() { lines[i], _ = json.Marshal(versioned) }) // it holds only strings and numbers
	}
	encoding.Wait()
	return bytes.Join(append(lines, nil), []byte("\n"))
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
