package selection

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/device"
)

var virtual = device.Device{
	Name: "pci-0000-3b-00-2", Type: device.InfiniBand, IBName: "mlx5_11", RateGbps: 400, PKeys: []string{"0x7fff", "0x8012"},
	PCI: device.PCI{
		Address: "0000:3b:00.2", VendorID: "0x15b3", NUMANode: new(1), Function: device.VirtualFunction, Parent: "0000:3b:00.0",
	},
	Ports: []device.Port{{State: "ACTIVE"}},
}

func TestMatches(t *testing.T) {
	for text, want := range map[string]bool{
		"":                                        false,
		"type=InfiniBand":                         true,
		"ibName=mlx5_1":                           false,
		"ibName=mlx5_1?":                          true,
		"ibName=mlx5_[!1]*":                       false,
		"ibName=mlx5_[!0]*":                       true,
		"type=infiniband,numaNode=0":              false,
		"type=roce;numaNode=1":                    true,
		"\ufefftype=roce\r\n rateGbps = 400\r\n":  true,
		"pciVendorID=15b3,pciBusID=3B:00.*":       true,
		"resource.kubernetes.io/numaNode=1":       true,
		"pciFunction=virtual,pciParent=*:3b:00.0": true,
		"pciAddress=0000:3b:00.2":                 true,
		"ibPKeys=0x8012":                          true,
		"ibPKeys=0x8012,ibPKeys=0x8013":           false,
		"netdev=*":                                false,
	} {
		if s, err := Parse(text); err != nil || s.Matches(virtual) != want {
			t.Errorf("%q: got %v, %v, want %v", text, s.Matches(virtual), err, want)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"ibname=mlx5_0":                        `unknown attribute "ibname"; choose from type, ibName, `,
		"pciVendor=15b3":                       `unknown attribute "pciVendor"`,
		"mlx5_0":                               "is not ATTRIBUTE=GLOB",
		"ibName=":                              "is not ATTRIBUTE=GLOB",
		"ibName=mlx5_0,mlx5_1":                 `"mlx5_1" is not ATTRIBUTE=GLOB`,
		"type=efa,":                            "is not ATTRIBUTE=GLOB",
		"type!=efa":                            "the only operator is =",
		"ibName==mlx5_0":                       "the only operator is =",
		"ibName='mlx5_0'":                      "no quotes",
		"ibName=mlx5_[0":                       "malformed glob",
		"type=ib":                              "type is one of efa, infiniband, roce",
		"index=0":                              "cannot choose them",
		strings.Repeat("type=efa;", textLimit): "at most",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

// The truth of each condition is known, so that of any selector made of them is too.
func TestRandomSelectorsAreAnOrOfAnds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	conditions := map[bool][]string{
		true:  {"type=inf*", " ibName = *_11 ", "numaNode=[0-3]", "ibPKeys=7fff", "pciFunction=v*"},
		false: {"type=efa", "ibName=mlx5_?", "numaNode=[^1]", "ibPKeys=0xffff", "firmware=*"},
	}
	for range 2000 {
		var texts []string
		want := false
		for range random.IntN(4) {
			var parts []string
			all := true
			for range 1 + random.IntN(3) {
				holds := random.IntN(3) > 0
				parts, all = append(parts, conditions[holds][random.IntN(5)]), all && holds
			}
			texts, want = append(texts, strings.Join(parts, ",")), want || all
		}
		repeated, err := Parse(texts...)
		joined, joinedErr := Parse(strings.Join(texts, []string{";", "\r\n", " ;\n"}[random.IntN(3)]))
		if err != nil || joinedErr != nil || repeated.Matches(virtual) != want || joined.String() != repeated.String() {
			t.Fatalf("%q: got %q and %q (%v, %v), want a match: %v", texts, repeated, joined, err, joinedErr, want)
		}
	}
}

func TestRandomTextIsRefusedOrSurvivesJSON(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pieces := slices.Concat([]string{"ibName=", "netdev=", "type=", "mlx5", "\n", "\x00", "é"}, strings.Split(`*?[]!^-\,;= 1`, ""))
	accepted := 0
	for range 20000 {
		text := pieces[random.IntN(3)]
		for range random.IntN(6) {
			text += pieces[random.IntN(len(pieces))]
		}
		s, err := Parse(text)
		if err != nil {
			continue
		}
		accepted++
		var again Filter
		data, _ := json.Marshal(Filter{Exclude: s})
		if err := json.Unmarshal(data, &again); err != nil || fmt.Sprint(again.Exclude) != s.String() || again.Excludes(virtual) != s.Matches(virtual) {
			t.Fatalf("%q became %s, and then %q (%v)", text, data, again.Exclude, err)
		}
	}
	if accepted < 1000 {
		t.Errorf("only %d texts were accepted", accepted)
	}
}
