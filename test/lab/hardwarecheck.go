package lab

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// consoleStep matches a command after its prompt, the variable that it assigns if any, and the lines below it.
var consoleStep = regexp.MustCompile("(?m)^\\$ ((?:(\\w+)=)?.*)\n((?:[^$`].*\n)*)")

// RunHardwareCheck runs the commands of docs/testing.md#try-it-on-a-real-efa as one shell would, with image as the
// job's. Each must print the lines that stand below it, in which … is any text. adapt changes the section first.
func (l *Lab) RunHardwareCheck(t T, image string, adapt *strings.Replacer) {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(l.Kit.Repository, "docs/testing.md"))
	testkit.Must(t, err)
	_, section, _ := strings.Cut(string(page), "\n## Try it on a real EFA\n")
	section, _, _ = strings.Cut(section, "\n## ")
	dir, err := os.MkdirTemp("", "page")
	testkit.Must(t, err)
	steps := consoleStep.FindAllStringSubmatch(strings.ReplaceAll(adapt.Replace(section), "/tmp/", dir+"/"), -1)
	if len(steps) == 0 {
		t.Fatalf("docs/testing.md#try-it-on-a-real-efa has no commands")
	}
	// After a failure, the pods would keep their cards from later tests.
	t.Cleanup(func() { l.Kubectl(t, "delete", "--ignore-not-found", "statefulset/efa-check") })
	shell := `cd "$1"; JOB_IMAGE=` + image + "; "
	for _, step := range steps {
		command, variable, want := step[1], step[2], step[3]
		if variable != "" {
			value := l.Command(t, "sh", "-c", shell+command+`; printf %s "${`+variable+`:?}"`, "sh", l.Kit.Repository)
			shell += variable + "='" + value + "'; "
			continue
		}
		// A command that stays in the background would keep a pipe open.
		const throughFile = `out=$(mktemp -p "$2"); (eval "$3") >"$out" 2>&1; status=$?; cat "$out"; exit $status`
		got, err := l.Try(t, "", "sh", "-c", shell+throughFile, "sh", l.Kit.Repository, dir, command)
		if err != nil {
			t.Fatalf("%v%s", err, got)
		}
		t.Logf("$ %s\n%s", command, tail(got, 12))
		for line := range strings.Lines(want) {
			pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.Join(strings.Fields(line), " ")), " ", " +")
			if !regexp.MustCompile(`(?m)^` + strings.ReplaceAll(pattern, "…", ".*") + ` *$`).MatchString(got) {
				t.Fatalf("%s printed no line like\n%sbut\n%s", command, line, got)
			}
		}
	}
	l.Kubectl(t, "wait", "--for=delete", "pods", "--selector=app=efa-check", "--timeout="+l.Options.Timeout.String())
}
