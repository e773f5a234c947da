package deviceplugin

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/nri"
)

func TestOnlyAPodFromBeforeThisProcessCanHoldWithoutCDINames(t *testing.T) {
	r := newRig(t, nil)
	allocated := func(pods ...string) {
		var entries []string
		for _, pod := range pods {
			entries = append(entries, fmt.Sprintf(`{"PodUID":%q,"ContainerName":"main","ResourceName":"vpc.amazonaws.com/efa","DeviceIDs":{"0":[%q]}}`, pod, first))
		}
		checkpoint := `{"Data":{"PodDeviceEntries":[` + strings.Join(entries, ",") + `]}}`
		testkit.Must(t, os.WriteFile(filepath.Join(r.dir, "kubelet_internal_checkpoint"), []byte(checkpoint), 0o600))
	}
	holds := func(pod string, namesKnown bool) bool {
		c := nri.Container{PodUID: pod, Name: "main", CDINamesKnown: namesKnown}
		return slices.Equal(r.own.cardsOf(t.Context(), c), []string{first})
	}
	allocated("earlier")
	r.stop()
	testkit.Must(t, r.Wait(), r.own.tracker.readCheckpoint(&sighting{}))
	if !holds("earlier", true) {
		t.Error("a pod that an earlier process allocated has lost its device")
	}

	allocated("earlier", "later")
	if holds("later", true) {
		t.Error("the checkpoint was read for a container whose CDI names tell all")
	}
	if !holds("later", false) {
		t.Error("a holder was missed under a runtime that shows no CDI names")
	}
}

func TestAHolderThatNRIDoesNotShowIsKnownWellEnoughForAnEvent(t *testing.T) {
	r := newRig(t, nil)
	testkit.Must(t, os.WriteFile(filepath.Join(r.dir, kubelet.Checkpoint), []byte(`{"Data":{"PodDeviceEntries":[
		{"PodUID":"u","ContainerName":"main","ResourceName":"vpc.amazonaws.com/efa","DeviceIDs":{"0":["`+first+`"]}}]}}`), 0o600))
	testkit.Must(t, r.own.tracker.book(t.Context(), sighting{at: time.Now(), listed: grant.Limits{first: {Namespace: "ml", Pod: "job"}}}))
	testkit.Eventually(t, "the holder's name and UID", func() bool {
		holders, _ := r.own.Holders(t.Context())
		return len(holders) == 1 && holders[0].Pod == grant.Pod{Name: "job", UID: "u"}
	})
}
