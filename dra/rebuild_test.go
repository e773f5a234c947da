package dra

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/nri"
)

func TestTheCardOfAForceDeletedPodStaysTakenWhenItsStateIsDamaged(t *testing.T) {
	r := newRig(t)
	first, next := r.claim("first", "a="+card0), r.claim("next", "a="+card0)
	r.names(first, "")
	r.halt()
	testkit.Must(t, os.Truncate(filepath.Join(r.layout.pluginDir, "claims/uid-first.json"), 20))
	testkit.Must(t, r.api.ResourceV1().ResourceClaims("ml").Delete(t.Context(), "first", metav1.DeleteOptions{}))
	r.boot("second")
	if got, want := r.ask(next)[0].GetError(), "claim ml/next: "+grant.ErrDamaged.Error(); got != want {
		t.Errorf("got %q", got)
	}
	r.unprepare(first)
	r.names(next, "")
}

func TestAClaimWithNeitherStateNorMetadataIsRebuiltWhenTheKubeletAsksForIt(t *testing.T) {
	r := newRig(t)
	claim := r.claim("job", "a="+card0)
	r.names(claim, "")
	r.halt()
	testkit.Must(t, os.Truncate(filepath.Join(r.layout.pluginDir, "claims/uid-job.json"), 20), os.RemoveAll(r.layout.metadataDir()))
	r.boot("second")
	if got := r.inject(r.names(claim, "")); got != "metadata:a uverbs0:192" {
		t.Errorf("got %q", got)
	}
}

func injectThroughNRI(c *node.Config) { c.InjectNRI = true }

func TestARebuiltClaimIsStillInjectedThroughNRI(t *testing.T) {
	r := newRig(t)
	claim := r.claim("job", "a="+card0)
	names := r.names(claim, "")
	r.halt()
	testkit.Must(t, os.Truncate(filepath.Join(r.layout.pluginDir, "claims/uid-job.json"), 20))
	r.restartWith(injectThroughNRI)
	if got := r.ask(claim)[0].GetError(); !strings.Contains(got, "would start without devices") {
		t.Errorf("without NRI the claim is answered with %q", got)
	}
	if got := r.inject(names); got != "metadata:a uverbs0:192" {
		t.Errorf("the names that the kubelet may replay give %q", got)
	}
}

// Under NRI injection nothing else would give such a container its devices.
func TestAHolderDoesNotStartWhileItsClaimCannotBeRead(t *testing.T) {
	for name, spoil := range map[string]func(*rig, context.CancelFunc){
		"a ledger of a newer release": func(r *rig, _ context.CancelFunc) { r.overwriteState(`{"version":2,"bootID":"` + r.bootID() + `"}`) },
		"a damaged file":              func(r *rig, _ context.CancelFunc) { r.overwriteState("{") },
		"a lock that outlasts the call": func(r *rig, giveUp context.CancelFunc) {
			lock, err := os.Open(filepath.Join(r.layout.pluginDir, "serialize.lock"))
			testkit.Must(r.t, err, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
			r.t.Cleanup(func() { _ = lock.Close() })
			giveUp()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.names(r.claim("job", "a="+card0), "")
			r.halt()
			r.api.Lock()
			r.api.PrependReactor("*", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("away") })
			r.api.Unlock()
			r.restartWith(injectThroughNRI)
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			spoil(r, giveUp)
			if due, err := r.Due(ctx, nri.Container{Namespace: "ml", PodName: "job", PodUID: "pod-job", Name: "main"}); err == nil {
				t.Errorf("it starts with %v", due.Nodes)
			}
			if _, err := r.Due(ctx, nri.Container{Namespace: "kube-system", PodName: "apiserver", Static: true}); err != nil {
				t.Errorf("a static pod is refused: %v", err)
			}
		})
	}
}

func (r *rig) bootID() string {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	testkit.Must(r.t, err)
	return strings.TrimSpace(string(id))
}

// overwriteState changes the stamp too, as the other process of an update would.
func (r *rig) overwriteState(content string) {
	testkit.Must(r.t, os.WriteFile(filepath.Join(r.layout.pluginDir, "claims/uid-job.json"), []byte(content), 0o644),
		os.WriteFile(filepath.Join(r.layout.pluginDir, "serialize.lock"), []byte("stranger"), 0o644))
}
