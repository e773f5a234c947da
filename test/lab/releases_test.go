package lab

import (
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

func TestReleaseThatHistoryLacksNamesTheFix(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	repo, err := Repository()
	testkit.Must(t, err)
	_, err = PastRelease{Name: "absent", Commit: strings.Repeat("1", 40)}.build(t.Context(), repo)
	if err == nil || !strings.Contains(err.Error(), "release absent") || !strings.Contains(err.Error(), "git fetch --unshallow") {
		t.Errorf("the error is %v", err)
	}
}
