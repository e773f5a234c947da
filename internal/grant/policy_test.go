package grant

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func parse(fields string) (Config, error) {
	if fields != "" {
		fields = "," + fields
	}
	return ParseConfig([]byte(`{"apiVersion":"fabricwire.io/v1alpha1","kind":"DeviceConfig"` + fields + "}"))
}

func TestAClaimPicksWithinItsClass(t *testing.T) {
	policy := Policy{Memlock: Unlimited, Profiles: map[string][]cdi.Mount{
		"efa": {{HostPath: "/efa", ContainerPath: "/efa"}}, "mpi": {{HostPath: "/mpi", ContainerPath: "/mpi"}},
	}}
	for _, c := range []struct{ class, claim, want string }{
		{``, ``, "unlimited [] false"},
		{``, `"memlock":"1Gi"`, "1Gi [] false"},
		{`"memlock":4096`, ``, "4Ki [] false"},
		{``, `"memlock":"inherit"`, "inherit [] false"},
		{`"memlock":"1Gi"`, `"memlock":"inherit"`, "above its class's limit, 1Gi"},
		{`"memlock":"1Gi"`, `"memlock":"unlimited"`, "memlock unlimited is above its class's limit, 1Gi"},
		{`"memlock":"inherit"`, `"memlock":"1Mi"`, "above its class's limit, inherit"},
		{`"mountProfiles":["efa","mpi"]`, ``, "unlimited [/efa /mpi] false"},
		{`"mountProfiles":["efa","mpi"]`, `"mountProfiles":["mpi","mpi"]`, "unlimited [/mpi] false"},
		{`"mountProfiles":["efa"]`, `"mountProfiles":[]`, "unlimited [] false"},
		{`"mountProfiles":["efa"]`, `"mountProfiles":["mpi"]`, `"mpi" is not allowed by its class, which lists efa`},
		{``, `"mountProfiles":["efa"]`, `"efa" is not allowed by its class, which lists none`},
		{``, `"mountProfiles":["/etc"]`, `unknown mount profile "/etc"; this node defines efa, mpi`},
		{`"umad":true`, ``, "unlimited [] true"},
		{`"umad":true`, `"umad":false`, "unlimited [] false"},
		{``, `"umad":true`, "only a DeviceClass may turn on umad"},
	} {
		class, err := parse(c.class)
		testkit.Must(t, err)
		claim, err := parse(c.claim)
		testkit.Must(t, err)
		terms, err := policy.Terms(class, claim)
		var paths []string
		for _, m := range terms.Mounts {
			paths = append(paths, m.HostPath)
		}
		if got := fmt.Sprint(terms.Memlock, paths, terms.UMAD); err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("class {%s}, claim {%s}: got %s, %v; want %s", c.class, c.claim, got, err, c.want)
		}
	}
}

func TestBadConfigIsRefusedByName(t *testing.T) {
	for fields, want := range map[string]string{
		`"hostPath":"/"`:               `unknown field "hostPath"`,
		`"UMAD":true`:                  `unknown field "UMAD"`,
		`"umad":false,"umad":true`:     `duplicate field "umad"`,
		`"umad":"yes"`:                 "umad",
		`"kind":"GpuConfig"`:           `kind "GpuConfig"`,
		`"memlock":"64m"`:              `memlock "64m"`,
		`"memlock":0`:                  `memlock "0"`,
		`"memlock":"1e999999999"`:      `memlock "1e999999999"`,
		`"memlock":"9999999999999Pi"`:  `memlock "9999999999999Pi"`,
		`"mountProfiles":"efa"`:        "mountProfiles",
		`"memlock":{"hard":"1Gi"}`:     "memlock",
		`"apiVersion":"dra.net/v1foo"`: "use fabricwire.io/v1alpha1",
	} {
		if _, err := parse(fields); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("{%s}: got %v, want %s", fields, err, want)
		}
	}
}

func TestAnyMemlockSurvivesBeingWrittenAndRead(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 5000 {
		want := Memlock(r.Uint64() >> (1 + r.IntN(63)) >> 12 << r.IntN(13))
		var got Memlock
		if err := got.Set(want.String()); err != nil || got != want {
			t.Fatalf("%d was written as %s and read as %d, %v", uint64(want), want, uint64(got), err)
		}
	}
}

const cleanProfiles = "profiles:\n  efa:\n    mounts:\n    - hostPath: /opt/amazon/efa/\n"

func TestProfilesReadAlikeHoweverTheyWereSaved(t *testing.T) {
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(cleanProfiles)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	want := map[string][]cdi.Mount{"efa": {{HostPath: "/opt/amazon/efa", ContainerPath: "/opt/amazon/efa"}}}
	for _, saved := range []string{
		cleanProfiles,
		"\ufeff" + strings.ReplaceAll(cleanProfiles, "\n", "\r\n"),
		"---\n# nothing\n---\n" + cleanProfiles + "---\n",
		"{\n\t\"profiles\": {\"efa\": {\"mounts\": [{\"hostPath\": \"/opt/amazon/efa\"}]}}\n}",
		string(wide),
	} {
		if got, err := parseProfiles(strings.NewReader(saved)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %v, %v", saved, got, err)
		}
	}
}

func TestBadProfilesAreRefusedByCause(t *testing.T) {
	for content, want := range map[string]string{
		cleanProfiles + "      readOnly: false\n":           "line 5: field readOnly not found",
		cleanProfiles + "      containerPath: /.\n":         "below /",
		cleanProfiles + "    - hostPath: opt\n":             `hostPath "opt" is not an absolute path`,
		cleanProfiles + "    - hostPath: /opt/amazon/efa\n": "two mounts",
		cleanProfiles + "---\n" + cleanProfiles:             `"efa" is defined twice`,
		cleanProfiles + "  empty:\n":                        `profile "empty": it has no mounts`,
		cleanProfiles + strings.Repeat("#\n", 1<<20):        "over 1 MiB",
		cleanProfiles + "# caf\xe9\n":                       "line 5: the file is not UTF-8",
	} {
		if _, err := parseProfiles(strings.NewReader(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestGarbledProfilesNeverYieldARelativeOrWritableMount(t *testing.T) {
	r, accepted := rand.New(rand.NewPCG(5, 6)), 0
	for range 3000 {
		data := []byte(cleanProfiles)
		data[r.IntN(len(data))] = " \n:-/.&*!\x00{x"[r.IntN(12)]
		profiles, _ := parseProfiles(strings.NewReader(string(data)))
		for _, mounts := range profiles {
			accepted++
			if m := mounts[0]; m.HostPath[0] != '/' || m.ContainerPath == "/" || m.Writable {
				t.Fatalf("%q gave %+v", data, m)
			}
		}
	}
	if accepted == 0 {
		t.Error("no variant was accepted, so nothing was checked")
	}
}
