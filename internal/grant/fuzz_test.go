package grant

import (
	"os"
	"reflect"
	"testing"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// FuzzConfig holds that no claim gets more than its class allows.
func FuzzConfig(f *testing.F) {
	for _, fields := range []string{``, `,"memlock":"64Ki"`, `,"memlock":-1`, `,"umad":true`, `,"mountProfiles":["efa","root"]`, `,"memlock":null,"memlock":1e9`} {
		f.Add([]byte(`{"apiVersion":"fabricwire.io/v1alpha1","kind":"DeviceConfig"` + fields + "}"))
	}
	policy := Policy{Memlock: 1 << 20, Profiles: map[string][]cdi.Mount{"efa": {{HostPath: "/opt/efa"}}, "root": {{HostPath: "/"}}}}
	f.Fuzz(func(t *testing.T, data []byte) {
		claim, err := ParseConfig(data)
		if err != nil {
			return
		}
		terms, err := policy.Terms(Config{MountProfiles: &[]string{"efa"}}, claim)
		if err != nil {
			return
		}
		if terms.UMAD || terms.Memlock == Inherit || terms.Memlock > policy.Memlock || len(terms.Mounts) > 1 || len(terms.Mounts) == 1 && terms.Mounts[0].HostPath != "/opt/efa" {
			t.Errorf("%s got %+v", data, terms)
		}
	})
}

// FuzzState holds that whatever is read as a grant is stored again without loss.
func FuzzState(f *testing.F) {
	sample, err := os.ReadFile("testdata/state-v1.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample)
	f.Add([]byte(`{"version":2,"bootID":"boot"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		g, err := decode(data, "u1", "boot")
		if err != nil {
			return
		}
		stored, err := encode(g, "boot")
		testkit.Must(t, err)
		again, err := decode(stored, "u1", "boot")
		testkit.Must(t, err)
		restored, err := encode(again, "boot")
		testkit.Must(t, err)
		if g.UID != "u1" || len(g.Requests()) == 0 || !reflect.DeepEqual(stored, restored) {
			t.Errorf("%s became %s, and then %s", data, stored, restored)
		}
	})
}
