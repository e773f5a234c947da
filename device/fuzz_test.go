package device

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// FuzzScan puts any bytes in one of a machine's files or links.
func FuzzScan(f *testing.F) {
	m := machine(f, "roce")
	_, dir := onDisk(f, m)
	whole := m.FS()
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(whole)), func(name string) bool {
		return whole[name].Mode.IsDir() || filepath.Dir(name) == nodeDir[1:]
	})
	for i := 0; i+1 < len(names); i += 16 {
		f.Add(uint16(i), whole[names[i+1]].Data)
	}
	put := func(name string, content []byte) error {
		path := filepath.Join(dir, name)
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if whole[name].Mode&fs.ModeSymlink != 0 {
			return os.Symlink(string(content), path)
		}
		return os.WriteFile(path, content, 0o644)
	}
	f.Fuzz(func(t *testing.T, index uint16, content []byte) {
		name := names[int(index)%len(names)]
		_ = put(name, content) // A link that the kernel refuses is a missing one.
		defer func() { testkit.Must(t, put(name, whole[name].Data)) }()
		h, err := Open(dir)
		testkit.Must(t, err)
		s := scan(t, h)
		_, err = json.Marshal(s)
		testkit.Must(t, err)
		seen := map[string]bool{}
		for _, d := range s.Devices {
			node := d.Nodes[0].String()
			if !dnsLabel.MatchString(d.Name) || seen[d.Name] || seen[node] || len(d.Ports) == 0 {
				t.Fatalf("with %q in %s: bad device %+v", content, name, d)
			}
			seen[d.Name], seen[node] = true, true
		}
	})
}
