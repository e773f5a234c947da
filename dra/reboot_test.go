package dra

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// rebootedKubelet still has the claim ml/job in its own state.
type rebootedKubelet struct {
	podresources.UnimplementedPodResourcesListerServer
}

func (rebootedKubelet) GetAllocatableResources(context.Context, *podresources.AllocatableResourcesRequest) (*podresources.AllocatableResourcesResponse, error) {
	return &podresources.AllocatableResourcesResponse{}, nil
}

func (rebootedKubelet) List(context.Context, *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	claim := &podresources.DynamicResource{
		ClaimNamespace: "ml", ClaimName: "job", ClaimResources: []*podresources.ClaimResource{{DriverName: driverName, DeviceName: card0}},
	}
	container := &podresources.ContainerResources{DynamicResources: []*podresources.DynamicResource{claim}}
	return &podresources.ListPodResourcesResponse{PodResources: []*podresources.PodResources{{Containers: []*podresources.ContainerResources{container}}}}, nil
}

func TestAfterARebootTheCardsWaitForTheClaimsThatHadThem(t *testing.T) {
	r := newRig(t)
	claim := r.claim("job", "a="+card0)
	r.names(claim, "")
	r.halt()
	socket := kubelet.PodResourcesSocket(r.dir)
	testkit.Must(t, os.RemoveAll(r.layout.pluginDir), os.MkdirAll(filepath.Dir(socket), 0o755))
	listener, err := net.Listen("unix", socket)
	testkit.Must(t, err)
	server := grpc.NewServer()
	podresources.RegisterPodResourcesListerServer(server, rebootedKubelet{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	r.boot("rebooted")
	err = r.env.Ledger.With(t.Context(), func(l *grant.Ledger) error { return l.AdmitLimit(limitOnCard0, time.Now()) })
	if reason := r.env.State().Devices[3].NoLimits; !strings.Contains(reason, "serve claims") || err == nil {
		t.Errorf("another card is kept from limits because %q, and a limit on the claim's card gets %v", reason, err)
	}
	// Like a limit, the claim gets its card back even if that has been cordoned.
	r.cordon(card0)
	testkit.Eventually(t, "the cordon", func() bool { return r.env.State().Devices[0].Cordon != "" })
	r.names(claim, "")
	if r.unprepare(claim); exists(filepath.Join(r.layout.pluginDir, "limits.json")) {
		t.Error("the claim is still expected")
	}
}
