package e2e_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// onSimulatedCards turns what the page promises into what a node without a kernel driver gives.
var onSimulatedCards = strings.NewReplacer(
	"yes      ok\n", "yes ENXIO\n", "memlock: unlimited", "memlock: 3Mi", "check: ok", "check: …", "check --expect 1", "check --expect 1 || true",
)

// hardwareChecklist runs the page's commands as one shell would, and looks for the lines below each.
func (c *cluster) hardwareChecklist(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(c.Kit.Repository, "docs/hardware-check.md"))
	testkit.Must(t, err)
	text := strings.ReplaceAll(onSimulatedCards.Replace(string(page)), "/tmp/", t.TempDir()+"/")
	steps := regexp.MustCompile("(?m)^\\$ ((\\w+=)?.*)\n((?:[^$`].*\n)*)").FindAllStringSubmatch(text, -1)
	if len(steps) == 0 {
		t.Fatal("the page has no commands")
	}
	shell := `cd "$1"; JOB_IMAGE=` + lab.WorkloadImage + "; "
	for _, step := range steps {
		command, assigned, want := step[1], step[2], step[3]
		switch {
		case strings.Contains(command, "/bin/fi_"):
		case assigned != "":
			value := c.Command(t, "sh", "-c", shell+command+`; printf %s "${`+strings.TrimSuffix(assigned, "=")+`:?}"`, "sh", c.Kit.Repository)
			shell += assigned + "'" + value + "'; "
		default:
			got := c.Command(t, "sh", "-c", shell+command, "sh", c.Kit.Repository)
			for line := range strings.Lines(want) {
				pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.Join(strings.Fields(line), " ")), " ", " +")
				if !regexp.MustCompile(`(?m)^` + strings.ReplaceAll(pattern, "…", ".*") + `$`).MatchString(got) {
					t.Errorf("%s printed no line like\n%sbut\n%s", command, line, got)
				}
			}
		}
	}
	c.Kubectl(t, "wait", "--for=delete", "pods", "--selector=app=efa-check", "--timeout=2m")
}
