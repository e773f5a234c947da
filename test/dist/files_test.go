package dist_test

import (
	"debug/buildinfo"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

func TestAnotherBuildGivesTheSameBytes(t *testing.T) {
	r := build(t)
	// To save their links, the foreign binaries are there already. Go keeps one only if all that went into it is the same.
	sums := sh(t, t.TempDir(), `umask 077; export TZ=Pacific/Chatham LC_ALL=C
		git clone --quiet "$1" "some where/else" && cd "some where/else"
		mkdir dist && cp "$2"/fabricwire-linux-* dist && rm dist/fabricwire-linux-amd64
		make dist >&2
		cat dist/SHA256SUMS`, r.origin(), r.file(""))
	if want := read(t, r.file("SHA256SUMS")); sums != want {
		t.Errorf("the first build gave\n%sand the second\n%s", want, sums)
	}
}

func TestTheLinkerDropsUnusedMethods(t *testing.T) {
	if strings.Contains(read(t, build(t).binary("amd64")), "text/template.(*state).evalField") {
		t.Error("something executes a template, and so every method is linked; go build -ldflags=-dumpdep shows what")
	}
}

func TestChecksumsCoverEveryFile(t *testing.T) {
	r := build(t)
	checked := sh(t, r.file(""), "LC_ALL=C sha256sum --check --strict SHA256SUMS")
	files, err := os.ReadDir(r.file(""))
	testkit.Must(t, err)
	for _, file := range files {
		if file.Name() != "SHA256SUMS" {
			contains(t, checked, file.Name()+": OK\n")
		}
	}
}

func TestBadArgumentsAreRefusedByName(t *testing.T) {
	r := build(t)
	for script, want := range map[string]string{
		"make push":                "make push REPOSITORY=",
		"bin/dist -version latest": `VERSION is "latest"`,
		"bin/dist -version 1.0.0":  "ARCHITECTURES is empty",
	} {
		if _, err := try(t, r.checkout(), script); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want an error with %q, got %v", script, want, err)
		}
	}
}

func TestPackagesHoldTheirArchitecturesBinary(t *testing.T) {
	r := build(t)
	testkit.Must(t, lab.Debian(t.Context(), "rpm", "cpio"))
	for _, a := range architectures {
		deb, rpm := r.versioned(t, "-"+a.goarch+".deb"), r.versioned(t, "-"+a.goarch+".rpm")
		got := sh(t, ".", `export HOME="$4"
			dpkg-deb --show --showformat='${Package} ${Version} ${Architecture}\n' "$1"
			dpkg-deb --fsys-tarfile "$1" | tar -xO ./usr/bin/fabricwire | cmp - "$3"
			rpm --checksig "$2" >&2
			rpm --query --package --queryformat='%{NAME} %{EVR} %{ARCH} %{BUILDTIME} %{BUILDHOST}\n' "$2"
			rpm2cpio "$2" | cpio -i --to-stdout '*/bin/fabricwire' | cmp - "$3"`, deb, rpm, r.binary(a.goarch), t.TempDir())
		name := "fabricwire " + strings.Replace(chartVersion(t), "-", "~", 1) + "-1 "
		if want := name + a.debian + "\n" + name + a.gnu + " " + commitDate + " localhost\n"; got != want {
			t.Errorf("the packages are\n%swant\n%s", got, want)
		}
	}
}

func TestSBOMIsValidCycloneDX(t *testing.T) {
	sbom := read(t, build(t).versioned(t, ".cdx.json"))
	// The library ships the specification's schemas. With all of them loaded, nothing is fetched.
	dir := strings.TrimSpace(sh(t, ".", "go list -f '{{.Dir}}' github.com/CycloneDX/cyclonedx-go"))
	const base = "http://cyclonedx.org/schema/"
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	for name, file := range map[string]string{"bom-1.6": "bom-1.6.schema.json", "spdx": "spdx.schema.json", "jsf-0.82": "jsf-0.82.schemax.json"} {
		document, err := jsonschema.UnmarshalJSON(strings.NewReader(read(t, filepath.Join(dir, "schema", file))))
		testkit.Must(t, err)
		testkit.Must(t, compiler.AddResource(base+name+".schema.json", document))
	}
	schema, err := compiler.Compile(base + "bom-1.6.schema.json")
	testkit.Must(t, err)
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(sbom))
	testkit.Must(t, err)
	testkit.Must(t, schema.Validate(document))
}

func TestSBOMAndNoticesCoverEveryLinkedModule(t *testing.T) {
	r := build(t)
	var bom cdx.BOM
	testkit.Must(t, json.Unmarshal([]byte(read(t, r.versioned(t, ".cdx.json"))), &bom))
	for _, binary := range *bom.Metadata.Component.Components {
		contains(t, read(t, r.file("SHA256SUMS")), (*binary.Hashes)[0].Value+"  "+binary.Name+"\n")
	}
	notices := map[string]string{}
	for section := range strings.SplitSeq(read(t, r.file("THIRD-PARTY-NOTICES")), "\n==== ") {
		module, terms, _ := strings.Cut(section, "\n")
		notices[module] = terms
	}
	for _, a := range architectures {
		info, err := buildinfo.ReadFile(r.binary(a.goarch))
		testkit.Must(t, err)
		contains(t, notices["stdlib "+info.GoVersion], "The Go Authors", "\n---- src/vendor/golang.org/x/net/LICENSE\n")
		for _, dep := range info.Deps {
			if !slices.ContainsFunc(*bom.Components, func(c cdx.Component) bool { return c.Name == dep.Path && c.Version == dep.Version }) {
				t.Errorf("the SBOM lacks %s %s", dep.Path, dep.Version)
			}
			if !strings.Contains(notices[dep.Path+" "+dep.Version], "\n---- LICEN") {
				t.Errorf("the notices lack the licence of %s %s", dep.Path, dep.Version)
			}
		}
	}
	// A NOTICE, and the licence of code that a module has copied.
	for module, file := range map[string]string{"google.golang.org/grpc": "NOTICE.txt", "k8s.io/apimachinery": "third_party/forked/golang/LICENSE"} {
		name, dir, _ := strings.Cut(sh(t, r.checkout(), `go list -m -f '{{.Path}} {{.Version}}:{{.Dir}}' "$1"`, module), ":")
		contains(t, notices[name], read(t, filepath.Join(strings.TrimSpace(dir), file)))
	}
}
