package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// Access records what the API server refuses the controller, which otherwise retries for ever and looks well.
// The zero value is ready for use.
type Access struct {
	mu sync.Mutex
	// refusals holds the last answer to each kind of request: nil, or the refusal.
	refusals map[string]error
}

const leaseRequest = "use the Lease"

// Check fails until the controller has reached its Lease, and while anything is refused. An outage changes nothing.
func (a *Access) Check(context.Context) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, answered := a.refusals[leaseRequest]; !answered {
		return errors.New("the controller has not reached its Lease yet")
	}
	var errs []error
	for _, request := range slices.Sorted(maps.Keys(a.refusals)) {
		if err := a.refusals[request]; err != nil {
			errs = append(errs, fmt.Errorf("the controller may not %s: %w", request, err))
		}
	}
	return errors.Join(errs...)
}

// note records the answer to a request, and returns it.
func (a *Access) note(request string, err error) error {
	if err != nil && !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err) {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.refusals == nil {
		a.refusals = map[string]error{}
	}
	a.refusals[request] = err
	return err
}

// endTerm forgets the requests that only a leader repeats.
func (a *Access) endTerm() {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.refusals, func(request string, _ error) bool { return request != leaseRequest })
}

// notedLock shows the answers about a Lease to an Access.
type notedLock struct {
	resourcelock.Interface
	access *Access
}

func (l notedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	return record, raw, l.access.note(leaseRequest, err)
}

func (l notedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.access.note(leaseRequest, l.Interface.Create(ctx, record))
}

func (l notedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.access.note(leaseRequest, l.Interface.Update(ctx, record))
}
