package device

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
)

// Groups tell which Neuron devices and EFAs of a Trainium machine belong
// together: those with an equal id for a group size. The ids are the ones that
// AWS's drivers publish. On other machines, and for a size larger than the
// machine, they are empty.
type Groups struct {
	Of1  string `json:"resource.aws.com/devicegroup1_id,omitempty"`
	Of4  string `json:"resource.aws.com/devicegroup4_id,omitempty"`
	Of8  string `json:"resource.aws.com/devicegroup8_id,omitempty"`
	Of16 string `json:"resource.aws.com/devicegroup16_id,omitempty"`
}

// Attributes returns the ids that are set, under AWS's names.
func (g Groups) Attributes() map[string]string {
	all := map[string]string{
		"resource.aws.com/devicegroup1_id":  g.Of1,
		"resource.aws.com/devicegroup4_id":  g.Of4,
		"resource.aws.com/devicegroup8_id":  g.Of8,
		"resource.aws.com/devicegroup16_id": g.Of16,
	}
	maps.DeleteFunc(all, func(_, id string) bool { return id == "" })
	return all
}

// wirings gives, for Neuron device 0, 1, 2 and so on, the bus and slot of its EFA.
// Nothing in sysfs shows this. The figures are those that AWS publishes in
// aws-neuron/connected-device-maps-over-efa-for-neuron v1.2.0 (Apache-2.0).
var wirings = []struct{ instanceTypes, efas string }{
	{
		"trn1.32xlarge",
		"10:1a 10:1a a0:1a a0:1a  20:19 20:19 90:19 90:19  20:1a 20:1a 90:1a 90:1a  10:19 10:19 a0:19 a0:19",
	}, {
		"trn1n.32xlarge",
		"10:17 10:1a a0:17 a0:1a  20:19 20:18 90:19 90:18  20:17 20:1a 90:17 90:1a  10:19 10:18 a0:19 a0:18",
	}, {
		"trn2.48xlarge trn2e.48xlarge trn2u.48xlarge",
		"c9:00 b4:00 b3:00 ca:00  6c:00 57:00 56:00 6d:00  98:00 83:00 82:00 99:00  f5:00 e0:00 df:00 f6:00",
	}, {
		"trn3p.48xlarge trn3pd98.48xlarge trn3s.48xlarge",
		"be:00 a9:00 a8:00 bf:00  61:00 4c:00 4b:00 62:00  8d:00 78:00 77:00 8e:00  ea:00 d5:00 d4:00 eb:00",
	}, {
		"trn3.48xlarge trn3n.48xlarge trn3s-es.48xlarge trn3-dev0.48xlarge trn3-dev1.48xlarge",
		"a9:00 a8:00 bf:00 be:00  d5:00 d4:00 eb:00 ea:00  4c:00 4b:00 62:00 61:00  78:00 77:00 8e:00 8d:00",
	}, {
		"trn3en.24xlarge",
		"50:00 58:00 48:00 61:00",
	},
}

// wiring holds the address of each Neuron device's EFA.
type wiring []string

func wiringOf(instanceType string) wiring {
	var w wiring
	for _, known := range wirings {
		if slices.Contains(strings.Fields(known.instanceTypes), instanceType) {
			for place := range strings.FieldsSeq(known.efas) {
				w = append(w, "0000:"+place+".0")
			}
		}
	}
	return w
}

// groups returns a Neuron device's ids. They depend on the wiring alone, so they
// hold when only some of the EFAs are attached.
func (w wiring) groups(index int) Groups {
	if index < 0 || index >= len(w) {
		return Groups{}
	}
	id := func(size int) string {
		if size > len(w) {
			return ""
		}
		first := index - index%size
		members := slices.Compact(slices.Sorted(slices.Values(w[first : first+size])))
		sum := sha256.Sum256([]byte(strings.Join(members, ",")))
		return hex.EncodeToString(sum[:8])
	}
	return Groups{Of1: w[index], Of4: id(4), Of8: id(8), Of16: id(16)}
}

// markEFAs marks the unusable ones too, since they stay on offer as tainted entries.
func (w wiring) markEFAs(s *Snapshot) {
	for i, d := range s.Devices {
		if d.Type == EFA {
			s.Devices[i].Groups = w.groups(slices.Index(w, d.Address))
		}
	}
	for i, d := range s.Skipped {
		if d.Type == EFA {
			s.Skipped[i].Groups = w.groups(slices.Index(w, d.Address))
		}
	}
}
