package cdi

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	cdilib "tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/fabricwire/fabricwire/device"
)

var uverbs3 = Edits{Nodes: []device.Node{{Path: "/dev/infiniband/uverbs3", Major: 231, Minor: 195}}}

func filesWith(t *testing.T, file, name string, edits Edits) Files {
	t.Helper()
	spec, err := NewSpec("fabricwire.io/claim", map[string]Edits{name: edits})
	if err != nil {
		t.Fatal(err)
	}
	return Files{file: spec}
}

func TestARuntimeInjectsExactlyTheEdits(t *testing.T) {
	dir, edits := t.TempDir(), uverbs3
	const odd = "/opt/a \"b\"\n$c"
	edits.Mounts = []Mount{{HostPath: odd, ContainerPath: "/opt/efa"}}
	if err := Dir(dir).Write(filesWith(t, "a.json", "one", edits)); err != nil {
		t.Fatal(err)
	}
	cache, _ := cdilib.NewCache(cdilib.WithSpecDirs(dir), cdilib.WithAutoRefresh(false))
	var container oci.Spec
	if _, err := cache.InjectDevices(&container, "fabricwire.io/claim=one"); err != nil {
		t.Fatal(err, cache.GetErrors())
	}
	nodes, rules := container.Linux.Devices, container.Linux.Resources.Devices
	if len(nodes) != 1 || nodes[0].Minor != 195 || *nodes[0].FileMode != 0o666 || len(rules) != 1 || rules[0].Access != "rw" || *rules[0].Minor != 195 {
		t.Errorf("got nodes %+v, rules %+v", nodes, rules)
	}
	if mounts := container.Mounts; len(mounts) != 1 || mounts[0].Source != odd || !slices.Contains(mounts[0].Options, "ro") {
		t.Errorf("got mounts %+v", mounts)
	}
}

func TestSpecsTakeTheLowestVersionThatHoldsThem(t *testing.T) {
	for name, want := range map[string]string{"rxe0": "0.3.0", "0a1b_efa_pci-0": "0.5.0"} {
		if got := filesWith(t, "a", name, uverbs3)["a"].Version; got != want {
			t.Errorf("%s: version %s, want %s", name, got, want)
		}
	}
}

func TestInvalidSpecsAreRefused(t *testing.T) {
	for want, devices := range map[string]map[string]Edits{
		"no devices":      nil,
		"no edits":        {"a": {}},
		"invalid charact": {"a b": uverbs3},
		"empty container": {"a": {Mounts: []Mount{{HostPath: "/x"}}}},
	} {
		if _, err := NewSpec("fabricwire.io/device", devices); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestSyncTouchesOnlyWhatIsOursAndWrong(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "made-on-demand")
	sync := func(files Files) os.FileInfo {
		t.Helper()
		if err := Dir(dir).Sync(files, "ours_"); err != nil {
			t.Fatal(err)
		}
		info, _ := os.Stat(filepath.Join(dir, "ours_a.json"))
		return info
	}
	first := sync(filesWith(t, "ours_a.json", "one", uverbs3))
	for _, name := range []string{"nvidia.json", "ours_stale.json"} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if !os.SameFile(first, sync(filesWith(t, "ours_a.json", "one", uverbs3))) {
		t.Error("an unchanged spec was rewritten")
	}
	if os.SameFile(first, sync(filesWith(t, "ours_a.json", "two", uverbs3))) {
		t.Error("a changed spec was not replaced whole")
	}
	if left, _ := filepath.Glob(dir + "/*"); !slices.Equal(left, []string{dir + "/nvidia.json", dir + "/ours_a.json"}) {
		t.Errorf("left %v", left)
	}
}
