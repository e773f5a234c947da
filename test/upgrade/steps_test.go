package upgrade

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// runUpgradeSteps runs the changelog's commands with this verb that lend the old plugin its rights.
func runUpgradeSteps(t *testing.T, l *lab.Lab, verb string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(l.Kit.Repository, "CHANGELOG.md"))
	testkit.Must(t, err)
	commands := regexp.MustCompile("`kubectl ("+verb+" [^`]*fabricwire-upgrade[^`]*)`").FindAllStringSubmatch(string(text), -1)
	if len(commands) == 0 {
		t.Fatalf("the changelog has no kubectl %s", verb)
	}
	for _, command := range commands {
		l.Kubectl(t, strings.Fields(command[1])...)
	}
}
