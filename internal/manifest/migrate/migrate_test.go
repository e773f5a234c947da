package migrate_test

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/diff"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/manifest/align"
	"github.com/fabricwire/fabricwire/internal/manifest/migrate"
	"github.com/fabricwire/fabricwire/internal/simulate"
)

var update = flag.Bool("update", false, "rewrite the expected changes and notes in testdata")

func simulated(t testing.TB, name string) *align.Machine {
	t.Helper()
	machine, err := simulate.Lookup(name)
	if err != nil {
		t.Fatal(err)
	}
	snapshot, err := device.FromFS(machine.FS()).Scan()
	if err != nil {
		t.Fatal(err)
	}
	return align.FromSnapshot(snapshot)
}

// Each case holds a manifest, the diff that migrate makes of it, and its notes. Options are named in the first lines.
func TestManifestsConvert(t *testing.T) {
	cases, _ := filepath.Glob("testdata/*.txtar")
	if len(cases) == 0 {
		t.Fatal("no cases")
	}
	for _, name := range cases {
		t.Run(filepath.Base(name), func(t *testing.T) {
			archive, err := txtar.ParseFile(name)
			if err != nil {
				t.Fatal(err)
			}
			want, input := txtar.Format(archive), archive.Files[0]
			options := migrate.Options{DropPrivileges: bytes.Contains(archive.Comment, []byte("--drop-privileges"))}
			if bytes.Contains(archive.Comment, []byte("--align")) {
				options.Machine, options.Align = simulated(t, "p5.48xlarge"), true
			} else if bytes.Contains(archive.Comment, []byte("--simulate p4d.24xlarge")) {
				options.Machine = simulated(t, "p4d.24xlarge")
			}
			out, notes, err := migrate.File(bytes.NewReader(input.Data), options)
			if err != nil {
				t.Fatal(err)
			}
			var said bytes.Buffer
			for _, note := range notes {
				fmt.Fprintf(&said, "%d %s: %s\n", note.Line, note.Code, note.Message)
			}
			archive.Files = []txtar.File{input, {Name: "changes", Data: diff.Diff("in", input.Data, "out", out)}, {Name: "notes", Data: said.Bytes()}}
			if got := txtar.Format(archive); *update {
				if err := os.WriteFile(name, got, 0o644); err != nil {
					t.Fatal(err)
				}
			} else if !bytes.Equal(got, want) {
				t.Errorf("%s", diff.Diff("want", want, "got", got))
			}
			if again, _, err := migrate.File(bytes.NewReader(out), options); err != nil || !bytes.Equal(again, out) {
				t.Errorf("a second run gives %v and\n%s", err, diff.Diff("first", out, "second", again))
			}
		})
	}
}

// The cost of a pod should not grow with their number, however they are packed. Processor time shows that on a busy
// machine too.
func BenchmarkMigrate(b *testing.B) {
	pod := func(i int) string {
		return fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"p%d"},"spec":{"containers":`+
			`[{"name":"c","image":"i","resources":{"limits":{"vpc.amazonaws.com/efa":4}}}]}}`, i)
	}
	for _, layout := range []struct{ name, open, between, close string }{
		{"documents", "---\n", "\n---\n", "\n"},
		{"one-line-list", `{"apiVersion":"v1","kind":"List","items":[`, ",", "]}"},
	} {
		for _, size := range []int{200, 2_000, 20_000} {
			pods := make([]string, size)
			for i := range pods {
				pods[i] = pod(i)
			}
			input := layout.open + strings.Join(pods, layout.between) + layout.close
			b.Run(fmt.Sprintf("%s/%d", layout.name, size), func(b *testing.B) {
				b.SetBytes(int64(len(input)))
				b.ReportAllocs()
				before := processorTime(b)
				for b.Loop() {
					if out, _, err := migrate.File(strings.NewReader(input), migrate.Options{}); err != nil || bytes.Contains(out, []byte("amazonaws")) {
						b.Fatal("not converted:", err)
					}
				}
				b.ReportMetric(float64((processorTime(b)-before).Microseconds())/float64(b.N*size), "cpu-µs/pod")
			})
		}
	}
}

func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func TestTheManualShowsWhatMigrateDoes(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/migration.md")
	if err != nil {
		t.Fatal(err)
	}
	_, shown, _ := strings.Cut(string(manual), "```diff\n")
	shown, _, _ = strings.Cut(shown, "```")
	var before, after string
	for line := range strings.Lines(shown) {
		if line[0] != '+' {
			before += line[1:]
		}
		if line[0] != '-' {
			after += line[1:]
		}
	}
	if out, _, err := migrate.File(strings.NewReader(before), migrate.Options{}); err != nil || string(out) != after || before == after {
		t.Errorf("got %v and\n%s", err, out)
	}
}
