package simulate

import (
	"encoding/csv"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func describe(f Function, ibName string) string {
	return fmt.Sprintf("%04x %04x:%04x numa=%d /%s %s", f.Class>>8, f.Vendor, f.Device, f.NUMANode, f.dir(), ibName)
}

func TestKnownFunctionsSitWhereTheCapturesHaveThem(t *testing.T) {
	for name, want := range map[string]string{
		"c5n.18xlarge":     "0200 1d0f:efa0 numa=-1 /sys/devices/pci0000:00/0000:00:1f.0 rdmap0s31",
		"g6.48xlarge":      "0200 1d0f:efa1 numa=0 /sys/devices/pci0000:84/0000:84:00.0/0000:85:00.0/0000:86:01.7/0000:96:00.0 rdmap150s0",
		"p4d.24xlarge":     "0200 1d0f:efa0 numa=1 /sys/devices/pci0000:a0/0000:a0:1b.0 rdmap160s27",
		"p5.48xlarge":      "0200 1d0f:efa1 numa=1 /sys/devices/pci0000:bb/0000:bb:00.0/0000:bc:00.0/0000:bd:01.3/0000:c9:00.0 rdmap201s0",
		"p5en.48xlarge":    "0200 1d0f:efa2 numa=1 /sys/devices/pci0000:8f/0000:8f:00.0/0000:90:00.0/0000:91:02.1/0000:a3:00.0 rdmap163s0",
		"p6-b200.48xlarge": "0200 1d0f:efa3 numa=1 /sys/devices/pci0000:79/0000:79:00.0/0000:7a:00.0/0000:7b:01.1/0000:85:00.0 rdmap133s0",
	} {
		m, err := Lookup(name)
		if err != nil {
			t.Fatal(err)
		}
		if last := m.NICs[len(m.NICs)-1]; describe(last.Function, last.IBName) != want {
			t.Errorf("%s: got %s, want %s", name, describe(last.Function, last.IBName), want)
		}
		compareWithCapture(t, m)
	}
}

// compareWithCapture checks every NIC and GPU, if the captures lie beside the repository.
func compareWithCapture(t *testing.T, m Machine) {
	data, err := os.ReadFile("../../../shared/data/aws-pci-devices.csv")
	if err != nil {
		return
	}
	rows, err := csv.NewReader(strings.NewReader(string(data))).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	var got, want []string
	for _, row := range rows {
		nic := strings.HasPrefix(row[4], "efa") || row[3] == "15b3"
		if row[0]+"arge" == m.Name && (nic || row[3] == "10de") {
			ibName := ""
			if nic {
				ibName = strings.Fields(row[8])[0]
			}
			want = append(want, fmt.Sprintf("%s %s:%s numa=%s %s %s", row[2], row[3], row[4], row[5], row[7], ibName))
		}
	}
	for _, nic := range m.NICs {
		got = append(got, describe(nic.Function, nic.IBName))
	}
	for _, f := range m.Others {
		if f.Vendor == nvidia {
			got = append(got, describe(f, ""))
		}
	}
	if want == nil {
		return // The file lacks this machine.
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("%s: got\n%s\nwant\n%s", m.Name, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
