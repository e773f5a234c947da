package bench

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// caller stands in for the kubelet at a driver's socket, and for the scheduler in allocating claims.
type caller struct {
	*process
	bench   *bench
	service drapb.DRAPluginClient
	// holder is never scheduled. A claim reserved for no pod would be deallocated.
	holder *corev1.Pod
}

func (b *bench) callers(t *testing.T, running []*process) (callers []caller) {
	holder := lab.Pod(b.Namespace(t), "holder")
	holder.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/never"}}
	b.Create(t, holder)
	for _, p := range running {
		sockets := get(filepath.Glob(filepath.Join(b.Options.KubeletDir, "plugins", p.name, "dra*.sock")))(t)
		if len(sockets) != 1 {
			t.Fatalf("%s has the sockets %v, not just one", p.name, sockets)
		}
		conn := get(grpc.NewClient("unix:"+sockets[0], grpc.WithTransportCredentials(insecure.NewCredentials())))(t)
		t.Cleanup(func() { _ = conn.Close() })
		conn.Connect()
		callers = append(callers, caller{p, b, drapb.NewDRAPluginClient(conn), holder})
	}
	return callers
}

// allocate stores n allocated claims of count devices each, which go round the cards.
func (c caller) allocate(t *testing.T, n, count int, shared bool) []*resourcev1.ResourceClaim {
	api := c.bench.Client.ResourceV1().ResourceClaims(c.holder.Namespace)
	claims := make([]*resourcev1.ResourceClaim, n)
	together(t, n, func(i int) error {
		request := lab.Request("efa", lab.EFAClass, int64(count))
		claim, err := api.Create(t.Context(), lab.Claim(c.holder.Namespace, string(uuid.NewUUID()), request), metav1.CreateOptions{})
		if err != nil {
			return err
		}
		claim.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{Resource: "pods", Name: c.holder.Name, UID: c.holder.UID}}
		claim.Status.Allocation = &resourcev1.AllocationResult{}
		for j := range count {
			result := resourcev1.DeviceRequestAllocationResult{
				Request: request.Name, Driver: c.name, Pool: c.offer.pool, Device: c.offer.devices[(i+j)%len(c.offer.devices)],
			}
			if shared {
				result.ShareID = new(uuid.NewUUID())
				result.ConsumedCapacity = map[resourcev1.QualifiedName]resource.Quantity{"shares": resource.MustParse("1")}
			}
			claim.Status.Allocation.Devices.Results = append(claim.Status.Allocation.Devices.Results, result)
		}
		claims[i], err = api.UpdateStatus(t.Context(), claim, metav1.UpdateOptions{})
		return err
	})
	return claims
}

func reference(claim *resourcev1.ResourceClaim) []*drapb.Claim {
	return []*drapb.Claim{{Namespace: claim.Namespace, Name: claim.Name, Uid: string(claim.UID)}}
}

// prepare returns how long the call took.
func (c caller) prepare(ctx context.Context, claim *resourcev1.ResourceClaim) (float64, error) {
	start := time.Now()
	response, err := c.service.NodePrepareResources(ctx, &drapb.NodePrepareResourcesRequest{Claims: reference(claim)})
	took := milliseconds(time.Since(start))
	result := response.GetClaims()[string(claim.UID)]
	// A peer that injects through NRI need not list its devices.
	short := c.driver != c.bench.peer && len(result.GetDevices()) != len(claim.Status.Allocation.Devices.Results)
	if err == nil && (result == nil || result.GetError() != "" || short) {
		err = fmt.Errorf("%s did not prepare a claim: %v", c.name, response)
	}
	return took, err
}

func (c caller) unprepare(ctx context.Context, claim *resourcev1.ResourceClaim) error {
	response, err := c.service.NodeUnprepareResources(ctx, &drapb.NodeUnprepareResourcesRequest{Claims: reference(claim)})
	if problem := response.GetClaims()[string(claim.UID)].GetError(); problem != "" {
		return fmt.Errorf("%s did not unprepare a claim: %s", c.name, problem)
	}
	return err
}

// together makes n calls at once.
func together(t *testing.T, n int, call func(i int) error) {
	t.Helper()
	var calls sync.WaitGroup
	errs := make([]error, n)
	for i := range n {
		calls.Go(func() { errs[i] = call(i) })
	}
	calls.Wait()
	testkit.Must(t, errors.Join(errs...))
}
