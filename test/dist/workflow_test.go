package dist_test

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

func TestWorkflowIsValidAndCallsMakeTargets(t *testing.T) {
	const workflow = ".github/workflows/ci.yaml"
	tools, err := lab.Tool(t.Context(), "actionlint")
	testkit.Must(t, err)
	sh(t, "../..", `"$1" "$2"`, filepath.Join(tools, "actionlint"), workflow)
	calls := regexp.MustCompile(`run: make (.+)`).FindAllStringSubmatch(read(t, "../../"+workflow), -1)
	if len(calls) == 0 {
		t.Error("the workflow calls no make target")
	}
	for _, call := range calls {
		sh(t, "../..", "make --dry-run "+call[1])
	}
}
