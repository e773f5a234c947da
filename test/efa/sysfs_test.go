package efa_test

import (
	"encoding/json"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// twin returns a simulated machine with the EFA of a p5 at each of the guest's addresses.
func (g guest) twin(t *testing.T) simulate.Machine {
	p5, err := simulate.Lookup("p5.48xlarge")
	testkit.Must(t, err)
	twin := simulate.Machine{NICs: p5.NICs[:len(g.EFAs)]}
	for i, card := range g.EFAs {
		nic := &twin.NICs[i]
		nic.Address, nic.NUMANode = card.Address(), -1
		nic.Parent = strings.TrimPrefix(path.Dir(g.Shell(t, "realpath "+card.Sysfs())), "/sys/devices/")
		nic.IBName = g.Shell(t, "ls "+card.Sysfs()+"/infiniband")
	}
	return twin
}

// shape hides what differs from one card or moment to the next.
func shape(name, content string) string {
	hide := func(digits string) string {
		return strings.Map(func(r rune) rune {
			if strings.ContainsRune(digits, r) {
				return '#'
			}
			return r
		}, content)
	}
	switch {
	case strings.HasSuffix(name, "/node_guid"), strings.HasSuffix(name, "/gids/0"):
		return hide("0123456789abcdef")
	case strings.Contains(name, "/hw_counters/") && path.Base(name) != "lifespan" && strings.Trim(hide("0123456789"), "#") == "":
		return "a number"
	}
	return content
}

// describeFiles prints a line for each of its arguments that exists.
const describeFiles = `for name; do
	if [ -L $name ]; then echo "$name -> $(realpath $name)"
	elif [ -d $name ]; then echo "$name directory"
	elif [ -c $name ]; then echo "$name $(printf %d:%d $(stat -c '0x%t 0x%T' $name)) $(stat -c %A $name)"
	elif read -r line < $name; then echo "$name $line"
	fi
done`

func (g guest) sysfs(t *testing.T) {
	twin := g.twin(t)
	files := twin.FS()
	// The guest's firmware has another name, and no card gave it.
	delete(files, "sys/devices/virtual/dmi/id/product_name")

	t.Run("each simulated file is real, and no counter is missing", func(t *testing.T) {
		simulated := map[string]string{}
		for name, file := range files {
			content := strings.TrimSuffix(string(file.Data), "\n")
			switch {
			case file.Mode&fs.ModeSymlink != 0:
				content = "-> /" + path.Join(path.Dir(name), content)
			case file.Mode.IsDir():
				content = "directory"
			case strings.HasPrefix(name, "dev/"):
				content += " c" + file.Mode.String()[1:]
			}
			simulated[name] = shape(name, content)
		}
		names := strings.Join(slices.Collect(maps.Keys(files)), " ") + " dev/infiniband/*"
		for _, nic := range twin.NICs {
			names += " " + nic.SysPath() + "/hw_counters/* " + nic.SysPath() + "/ports/*/*counters/*"
		}
		actual := map[string]string{}
		for line := range strings.SplitSeq(g.Shell(t, "cd /; set -- "+names+"\n"+describeFiles), "\n") {
			name, content, _ := strings.Cut(line, " ")
			actual[name] = shape(name, content)
		}
		if diff := cmp.Diff(actual, simulated); diff != "" {
			t.Errorf("-real +simulated:\n%s", diff)
		}
	})

	t.Run("each file that doctor reads of a card is simulated", func(t *testing.T) {
		read := strings.Fields(g.Shell(t, `fabricwire capture /tmp/capture >/dev/null 2>&1; cd /tmp/capture
			find dev/infiniband sys/class/infiniband* sys/devices/pci0000:1? ! -type d | grep -e infiniband -e '/0000:1[15]:00.0/'`))
		if len(read) < 10 {
			t.Fatalf("the capture has only %q", read)
		}
		for _, name := range read {
			if files[name] == nil {
				t.Errorf("the simulator lacks %s", name)
			}
		}
	})

	t.Run("list is the same", func(t *testing.T) {
		var actual device.Snapshot
		testkit.Must(t, json.Unmarshal([]byte(g.Shell(t, "fabricwire list -o json")), &actual))
		simulated, err := device.FromFS(files).Scan()
		testkit.Must(t, err)
		if diff := cmp.Diff(actual.Devices, simulated.Devices); diff != "" || len(actual.Devices) != len(g.EFAs) {
			t.Errorf("%d devices; -real +simulated:\n%s", len(actual.Devices), diff)
		}
	})
}
