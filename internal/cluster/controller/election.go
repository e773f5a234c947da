package controller

import (
	"context"
	"fmt"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

// Run stands for election until ctx ends, and works while it leads. A leader
// that loses its Lease, as in an API outage, forgets all and stands again.
// It tells access of each refusal.
func Run(ctx context.Context, sources readiness.Sources, options Options, access *Access) error {
	host, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("name this replica: %w", err)
	}
	// term is held while this replica leads.
	term := make(chan struct{}, 1)
	config := leaderelection.LeaderElectionConfig{
		Lock: notedLock{access: access, Interface: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: options.Namespace, Name: component},
			Client:     sources.Client.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + rand.String(8)},
		}},
		LeaseDuration: 15 * time.Second,
		RenewDeadline: 10 * time.Second,
		RetryPeriod:   2 * time.Second,
		// A write still in flight is harmless: each names the version that it replaces.
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) {
				term <- struct{}{}
				defer func() { <-term }()
				defer access.endTerm()
				newController(sources, options, access).run(ctx)
			},
			OnStoppedLeading: func() {},
		},
	}
	for ctx.Err() == nil {
		elector, err := leaderelection.NewLeaderElector(config)
		if err != nil {
			return fmt.Errorf("set up leader election: %w", err)
		}
		elector.Run(ctx)
	}
	// The elector does not wait for the term, whose tests have pods to remove.
	term <- struct{}{}
	<-term
	return nil
}
