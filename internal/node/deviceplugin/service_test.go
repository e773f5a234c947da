package deviceplugin

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

func TestOnlyAnExclusiveCardNamesItsNUMANode(t *testing.T) {
	states := []node.Device{{State: health.State{Device: device.Device{Name: first, Type: device.EFA, PCI: device.PCI{NUMANode: new(1)}}}}}
	if list := offerShares(states, 1); len(list) != 1 || list[0].GetTopology().GetNodes()[0].GetID() != 1 {
		t.Errorf("an exclusive card is offered as %v", list)
	}
	if list := offerShares(states, 2); len(list) != 2 || list[0].GetTopology() != nil || list[1].GetTopology() != nil {
		t.Errorf("a shared card is offered as %v", list)
	}
}

// listCounter is the kubelet's end of ListAndWatch.
type listCounter struct {
	grpc.ServerStream
	ctx   context.Context
	lists chan struct{}
}

func (c listCounter) Context() context.Context { return c.ctx }

func (c listCounter) Send(*pluginapi.ListAndWatchResponse) error {
	c.lists <- struct{}{}
	return nil
}

func TestAnUnchangedListIsSentAgainOnlyNowAndThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := &node.Env{Config: node.Config{Mode: api.Both}, State: func() *node.State { return &node.State{} }}
		s := &service{resource: &resource{env: env, resend: &wake.Signal{}}, watched: make(chan struct{}), end: func() {}}
		kubelet := listCounter{ctx: t.Context(), lists: make(chan struct{}, 100)}
		go func() { _ = s.ListAndWatch(nil, kubelet) }()
		time.Sleep(90 * time.Second)
		s.resend.Fire()
		synctest.Wait()
		if n := len(kubelet.lists); n != 3 {
			t.Errorf("after 90 s and one request the kubelet got %d lists, want 3", n)
		}
	})
}
