package dra

import (
	"os"
	"path/filepath"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestTheCardOfAForceDeletedPodStaysTakenWhenItsStateIsDamaged(t *testing.T) {
	r := newRig(t)
	first, next := r.claim("first", "a="+card0), r.claim("next", "a="+card0)
	r.names(first, "")
	r.halt()
	must(t, os.Truncate(filepath.Join(r.layout.pluginDir, "claims/uid-first.json"), 20))
	must(t, r.api.Tracker().Delete(schema.GroupVersionResource{Version: "v1", Resource: "pods"}, "ml", "first"))
	r.boot("second")
	if got, want := r.ask(next)[0].GetError(), "claim ml/next: "+errDamaged.Error(); got != want {
		t.Errorf("got %q", got)
	}
	r.unprepare(first)
	r.names(next, "")
}
