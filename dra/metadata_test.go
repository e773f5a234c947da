package dra

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/api/metadata"
	"k8s.io/dynamic-resource-allocation/devicemetadata"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// metadataOf returns a request's file as Kubernetes' own reader sees each document in it.
func (r *rig) metadataOf(file string) (documents []metadata.DeviceMetadata) {
	data, _ := os.ReadFile(filepath.Join(r.layout.metadataDir(), file))
	for line := range bytes.Lines(data) {
		var document metadata.DeviceMetadata
		testkit.Must(r.t, devicemetadata.DecodeMetadataFromStream(json.NewDecoder(bytes.NewReader(line)), &document))
		documents = append(documents, document)
	}
	return documents
}

func TestKubernetesReadsTheMetadataInBothVersions(t *testing.T) {
	r := newRig(t)
	claim := r.claim("job", "a/fast="+card0, "a/fast="+card1, "b=pci-0000-90-1b-0")
	const hostile = `"}]}`
	claim.Annotations = map[string]string{resourceapi.PodResourceClaimAnnotation: hostile}
	r.names(claim, "")
	documents := r.metadataOf("uid-job_a.json")
	if len(documents) != 2 {
		t.Fatalf("got %+v", documents)
	}
	for _, d := range documents {
		devices := d.Requests[0].Devices
		if d.Name != "job" || d.Generation != 1 || *d.PodClaimName != hostile || d.Requests[0].Name != "a/fast" || len(devices) != 2 ||
			devices[1].Name != card1 || devices[1].Pool != "node" || *devices[1].Attributes["node"].StringValue != "/dev/infiniband/uverbs1" {
			t.Errorf("got %+v", d)
		}
	}

	testkit.Must(t, simulate.Rename(r.dir, r.machine.NICs[0], "efa_0"))
	testkit.Eventually(t, "the new name", func() bool {
		d := r.metadataOf("uid-job_a.json")[0]
		name := d.Requests[0].Devices[0].Attributes["ibName"].StringValue
		return name != nil && *name == "efa_0" && d.Generation > 1
	})
	testkit.Must(t, r.own.SyncFiles(t.Context()))
	if d := r.metadataOf("uid-job_b.json")[0]; d.Generation != 1 {
		t.Errorf("a request that did not change is at generation %d", d.Generation)
	}
	// Without the lock, the sync that the new name set off could refill the directory while it is emptied.
	testkit.Must(t, r.env.Ledger.With(t.Context(), func(*grant.Ledger) error { return os.RemoveAll(r.layout.metadataDir()) }))
	testkit.Must(t, r.own.SyncFiles(t.Context()))
	if len(r.metadataOf("uid-job_b.json")) != 2 {
		t.Error("a deleted file was not restored")
	}
}

func TestAClaimWithTheLongestNameComesAndGoes(t *testing.T) {
	r := newRig(t)
	claim := r.claim(strings.Repeat("n", 253), "a="+card0)
	claim.UID = "long"
	if got := r.inject(r.names(claim, "")); got != "metadata:a uverbs0:192" {
		t.Errorf("got %q", got)
	}
	if r.unprepare(claim); len(r.leftovers()) > 0 {
		t.Errorf("left behind: %v", r.leftovers())
	}
}
