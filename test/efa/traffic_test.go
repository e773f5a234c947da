package efa_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/internal/cluster/status"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

// bytesMove shows that status tells a job on its cards from the same job on TCP.
func (c cluster) bytesMove(t *testing.T, job vm.MPIJob) {
	if seen := c.watchJob(t, job, "--mca pml ob1 --mca btl tcp,self"); slices.Contains(seen, status.Moving) || !slices.Contains(seen, status.Idle) {
		t.Errorf("on TCP, the card is %q", seen)
	}
	// The job then outlasts several samples.
	for _, card := range c.nodes[0].EFAs {
		card.Slow(40 * time.Millisecond)
		defer card.Slow(0)
	}
	if seen := c.watchJob(t, job, vm.MPIOverEFA); !slices.Contains(seen, status.Moving) {
		t.Errorf("on EFA, the card is %q", seen)
	}
}

// watchJob runs the job, and returns what `status --pod` said meanwhile of the first pod's card.
func (c cluster) watchJob(t *testing.T, job vm.MPIJob, flags string) (seen []status.Traffic) {
	pod := job.Pods[0]
	held := c.nodes[0].HeldBy(t, pod)
	ended := make(chan error, 1)
	go func() {
		_, err := job.Run(t, flags)
		ended <- err
	}()
	c.WaitFor(t, "the job to end, and its card to be counted", func() error {
		out := c.Command(t, c.Kit.Fabricwire, "status", "--pod", pod.Name, "--namespace", pod.Namespace, "--output=json")
		var shown status.Cluster
		testkit.Must(t, json.Unmarshal([]byte(out), &shown))
		if cards := shown.Pod.Cards; len(cards) != 1 || cards[0].Name != held[0] || cards[0].Fault != "" {
			t.Fatalf("%s has the sound card %s, and status shows:\n%s", pod.Name, held[0], out)
		}
		seen = append(seen, shown.Pod.Cards[0].Traffic)
		// A card that is slow to answer, as any is on a busy host, goes uncounted.
		if len(ended) == 0 || seen[len(seen)-1] == status.Uncounted {
			return fmt.Errorf("so far it is %q", seen)
		}
		return nil
	})
	testkit.Must(t, <-ended)
	t.Logf("with %s: %q", flags, seen)
	return seen
}
