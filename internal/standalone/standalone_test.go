package standalone

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	cdilib "tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// namesIn loads a spec as a runtime would.
func namesIn(path string) ([]string, error) {
	spec, err := cdilib.ReadSpec(path, 0)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, d := range spec.Devices {
		names = append(names, d.Name)
	}
	return names, nil
}

func generate(t *testing.T, m simulate.Machine, path string) (names, notes []string) {
	t.Helper()
	host, err := device.FromFS(m.FS()).Scan()
	check(t, err)
	spec, err := Render(host, Options{JSON: strings.HasSuffix(path, ".json")}, func(s string) { notes = append(notes, s) })
	check(t, err)
	check(t, Save(path, spec))
	names, err = namesIn(path)
	check(t, err)
	return names, notes
}

func TestSpecsLoadInNaturalOrderAndAreReadableUnderAnyUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	m, _ := simulate.Lookup("infiniband")
	for _, file := range []string{"a.yaml", "a.json"} {
		path := filepath.Join(t.TempDir(), "new", file)
		names, _ := generate(t, m, path)
		if len(names) != 26 || !slices.Equal(names[:4], []string{"all", "mlx5_0", "mlx5_1", "mlx5_2"}) || names[12] != "mlx5_11" || names[25] != "rdma" {
			t.Errorf("got %v", names)
		}
		for name, want := range map[string]os.FileMode{path: 0o644, filepath.Dir(path): 0o755} {
			if info, _ := os.Stat(name); info.Mode().Perm() != want {
				t.Errorf("%s has mode %v", name, info.Mode())
			}
		}
	}
}

func TestAVerbsNameThatCDICannotHoldCostsOnlyItsAlias(t *testing.T) {
	m, _ := simulate.Lookup("roce")
	m.NICs[0].IBName, m.NICs[1].IBName = "efa", "a=b"
	names, notes := generate(t, m, filepath.Join(t.TempDir(), "a.yaml"))
	if want := []string{"all", "mlx4_0", "pci-0000-3b-00-0", "pci-0000-3b-00-1", "pci-0000-af-00-0", "rdma"}; !slices.Equal(names, want) || len(notes) != 2 {
		t.Errorf("got %v, with notes %q", names, notes)
	}
}

func TestKeepFollowsDevicesAndRestoresADeletedOrDamagedSpec(t *testing.T) {
	m, _ := simulate.Lookup("c5n.18xlarge")
	root, path := t.TempDir(), filepath.Join(t.TempDir(), "cdi", "fabricwire.yaml")
	check(t, m.Write(root))
	host, err := device.Open(root)
	check(t, err)
	done := make(chan error)
	go func() { done <- Keep(t.Context(), host, path, Options{}, func(string) {}) }()
	t.Cleanup(func() { check(t, <-done) })
	await := func(name string) {
		t.Helper()
		for deadline := time.Now().Add(25 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
			if names, err := namesIn(path); slices.Contains(names, name) || name == "" && os.IsNotExist(err) {
				return
			}
		}
		t.Fatalf("the spec never came to hold %q", name)
	}
	await("rdmap0s31")
	check(t, os.Remove(path))
	await("rdmap0s31")
	whole, err := os.ReadFile(path)
	check(t, err)
	// The last cut is within the spec's kind.
	for _, size := range []int{0, len(whole) - 4} {
		check(t, os.Truncate(path, int64(size)))
		testkit.Eventually(t, "the whole spec", func() bool {
			now, _ := os.ReadFile(path)
			return slices.Equal(now, whole)
		})
	}
	check(t, os.Rename(filepath.Dir(path), filepath.Dir(path)+".gone"))
	await("rdmap0s31")
	nic := m.NICs[0]
	check(t, simulate.Remove(root, nic))
	await("")
	nic.IBName = "efa_0"
	check(t, simulate.Add(root, nic))
	await("efa_0")
}
