package dra

import (
	"os"
	"path/filepath"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

func TestTheCardOfAForceDeletedPodStaysTakenWhenItsStateIsDamaged(t *testing.T) {
	r := newRig(t)
	first, next := r.claim("first", "a="+card0), r.claim("next", "a="+card0)
	r.names(first, "")
	r.halt()
	testkit.Must(t, os.Truncate(filepath.Join(r.layout.pluginDir, "claims/uid-first.json"), 20))
	testkit.Must(t, r.api.Tracker().Delete(schema.GroupVersionResource{Version: "v1", Resource: "pods"}, "ml", "first"))
	r.boot("second")
	if got, want := r.ask(next)[0].GetError(), "claim ml/next: "+errDamaged.Error(); got != want {
		t.Errorf("got %q", got)
	}
	r.unprepare(first)
	r.names(next, "")
}
