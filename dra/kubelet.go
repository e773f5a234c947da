package dra

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/fabricwire/fabricwire/internal/agent"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// registrationPatience is far above the second that the kubelet needs to notice a socket.
const registrationPatience = 30 * time.Second

// kubeletService takes the kubelet's calls, and keeps them out of Driver's exported methods.
type kubeletService struct{ *Driver }

// HandleError stops the driver if one of its servers has died.
func (s kubeletService) HandleError(ctx context.Context, err error, msg string) {
	klog.FromContext(ctx).Error(err, msg)
	if !errors.Is(err, kubeletplugin.ErrRecoverable) {
		s.agent.Stop(fmt.Errorf("%s: %w", msg, err))
	}
}

func (d *Driver) serveKubelet() error {
	// Under the lock, so that the other process never sees a socket that is bound but not yet listening.
	return d.store.With(func(*grant.Ledger) (err error) {
		d.layout.removeDeadSockets(d.ctx)
		d.helper, err = kubeletplugin.Start(d.ctx, kubeletService{d},
			kubeletplugin.DriverName(d.options.DriverName),
			kubeletplugin.NodeName(d.options.NodeName),
			kubeletplugin.KubeClient(d.options.Client),
			kubeletplugin.RegistrarDirectoryPath(d.layout.registryDir),
			kubeletplugin.PluginDataDirectoryPath(d.layout.pluginDir),
			kubeletplugin.RollingUpdate(types.UID(d.layout.instance)),
			// The store's lock does this, and covers the background tasks too.
			kubeletplugin.Serialize(false),
			kubeletplugin.GRPCInterceptor(d.kubelet.intercept),
		)
		return err
	})
}

// Live calls the driver through its sockets, as the kubelet does.
func (d *Driver) Live(ctx context.Context) error {
	if !d.serving.Load() {
		return nil
	}
	return errors.Join(
		agent.Call(d.layout.registrationSocket(), func(conn *grpc.ClientConn) error {
			_, err := registerapi.NewRegistrationClient(conn).GetInfo(ctx, &registerapi.InfoRequest{})
			return err
		}),
		agent.Call(d.layout.serviceSocket(), func(conn *grpc.ClientConn) error {
			_, err := drapb.NewDRAPluginClient(conn).NodeUnprepareResources(ctx, &drapb.NodeUnprepareResourcesRequest{})
			return err
		}),
	)
}

// registration follows what the kubelet says of the plugin.
type registration struct {
	since time.Time
	// first is closed at the first success; renewed fires at each.
	first   chan struct{}
	renewed wake.Signal

	calls      atomic.Int32
	lastAnswer atomic.Pointer[time.Time]

	mu     sync.Mutex
	status *registerapi.RegistrationStatus
}

func newRegistration() *registration {
	return &registration{since: time.Now(), first: make(chan struct{})}
}

// begin starts the wait for the kubelet.
func (r *registration) begin() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.since = time.Now()
}

func (r *registration) intercept(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if status, ok := request.(*registerapi.RegistrationStatus); ok {
		r.record(ctx, status)
	}
	r.calls.Add(1)
	defer func() {
		r.lastAnswer.Store(new(time.Now()))
		r.calls.Add(-1)
	}()
	return handle(ctx, request)
}

// drain lets the calls in flight finish, which the library's server would cut
// off. The kubelet waits a minute or more before it repeats one that failed.
func (r *registration) drain() {
	// An answer is sent after its handler has returned.
	const limit, sending = 10 * time.Second, 100 * time.Millisecond
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(sending / 10) {
		if r.calls.Load() > 0 {
			continue
		}
		if last := r.lastAnswer.Load(); last == nil || time.Since(*last) > sending {
			return
		}
	}
}

func (r *registration) record(ctx context.Context, status *registerapi.RegistrationStatus) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status = status
	if !status.GetPluginRegistered() {
		return
	}
	klog.FromContext(ctx).Info("Registered with the kubelet")
	select {
	case <-r.first:
	default:
		close(r.first)
	}
	r.renewed.Fire()
}

func (r *registration) problem(l layout) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.status.GetPluginRegistered():
		return nil
	case r.status != nil:
		return fmt.Errorf("the kubelet refused the plugin: %s", r.status.GetError())
	case time.Since(r.since) < registrationPatience:
		return fmt.Errorf("waiting for the kubelet to connect at %s", l.registrationSocket())
	}
	return fmt.Errorf("the kubelet never connected at %s; set --kubelet-dir, or the chart's kubelet path, to the kubelet's --root-dir", l.registrationSocket())
}

func (d *Driver) awaitKubelet(ctx context.Context) error {
	if !wake.Sleep(ctx, registrationPatience) {
		return nil
	}
	registered := d.kubelet.renewed.Wait()
	err := d.kubelet.problem(d.layout)
	if err == nil {
		return nil
	}
	klog.FromContext(ctx).Error(err, "No devices are published")
	d.agent.Reporter.Set("kubelet", finding.New(finding.Error, "kubelet-not-registered", "%v", err))
	select {
	case <-registered:
		d.agent.Reporter.Set("kubelet")
	case <-ctx.Done():
	}
	return nil
}
