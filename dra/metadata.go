package dra

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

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
func (f *claimFiles) writeMetadata(g *grant.Grant, host device.Snapshot, isNew bool) error {
	for _, request := range g.Requests() {
		path := f.layout.metadataMount(g, request).HostPath
		if err := writeDocument(path, f.metadataOf(g, request, host), isNew); err != nil {
			return fmt.Errorf("update device metadata: %w", err)
		}
		// This fails where there is no SELinux, or no such type and so no such denial.
		_ = unix.Setxattr(path, "security.selinux", []byte(sharedLabel), 0)
	}
	return nil
}

func writeDocument(path string, document metadataDocument, isNew bool) error {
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

// metadataDocument is Kubernetes' type for one request, whose devices are already encoded.
type metadataDocument struct {
	metadatav1beta1.DeviceMetadata
	Requests [1]struct {
		Name string `json:"name"`
		// Devices is the document's last field, and holds the place of entries.
		Devices [0]struct{} `json:"devices"`
	} `json:"requests"`
	entries [][]byte
}

// description is a device's entry in a metadata file, and what that was made from.
type description struct {
	pool   string
	device device.Device
	entry  []byte
}

// describe gives a device that has gone no attributes. It keeps each
// entry, since encoding them is the longest step in preparing a large claim.
func (f *claimFiles) describe(h grant.Holding, host device.Snapshot) []byte {
	d, found := host.Find(h.Device)
	if kept, is := f.descriptions[h.Device]; is && kept.pool == h.Pool && reflect.DeepEqual(kept.device, d) {
		return kept.entry
	}
	entry := metadatav1beta1.Device{Driver: f.layout.driver, Pool: h.Pool, Name: h.Device}
	if found {
		entry.Attributes = api.AttributesOf(d)
		entry.Attributes["node"] = resourceapi.DeviceAttribute{StringValue: &d.Nodes[0].Path}
	}
	encoded, _ := json.Marshal(entry) // it holds only strings and numbers
	f.descriptions[h.Device] = description{h.Pool, d, encoded}
	return encoded
}

func (f *claimFiles) metadataOf(g *grant.Grant, request string, host device.Snapshot) metadataDocument {
	var document metadataDocument
	for _, h := range g.Holdings {
		if h.BaseRequest() == request {
			document.Requests[0].Name, document.entries = h.Request, append(document.entries, f.describe(h, host))
		}
	}
	document.ObjectMeta = metav1.ObjectMeta{Namespace: g.Namespace, Name: g.Name, UID: types.UID(g.UID)}
	if g.PodClaimName != "" {
		document.PodClaimName = &g.PodClaimName
	}
	return document
}

// encodeMetadata returns the document in each version, one to a line.
func encodeMetadata(document metadataDocument, generation int64) []byte {
	// The encoder would check each byte of the entries again, which is a quarter of the work for a large claim.
	const end = "]}]}"
	var file []byte
	entries := bytes.Join(document.entries, []byte(","))
	document.Generation = generation
	for _, version := range metadataVersions {
		document.TypeMeta = metav1.TypeMeta{APIVersion: version, Kind: "DeviceMetadata"}
		empty, _ := json.Marshal(document) // it holds only strings and numbers
		file = slices.Concat(file, bytes.TrimSuffix(empty, []byte(end)), entries, []byte(end+"\n"))
	}
	return file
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
