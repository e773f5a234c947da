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

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// registrationPatience is far above the second that the kubelet needs to notice a socket.
const registrationPatience = 30 * time.Second

// kubeletService takes the kubelet's calls.
type kubeletService struct {
	*claims
	// stopping ends when the driver is told to stop, and stop tells it to.
	stopping context.Context
	stop     context.CancelCauseFunc
}

// errServerDied wraps the failure of one of the library's servers.
var errServerDied = errors.New("serve the kubelet")

// HandleError stops the driver if one of its servers has died.
func (s kubeletService) HandleError(ctx context.Context, err error, msg string) {
	klog.FromContext(ctx).Error(err, msg)
	if !errors.Is(err, kubeletplugin.ErrRecoverable) {
		s.stop(fmt.Errorf("%w: %s: %w", errServerDied, msg, err))
	}
}

// registration is the driver's sockets, and what the kubelet says of them.
type registration struct {
	layout    layout
	listening atomic.Bool
	// first is closed at the first success; renewed fires at each.
	first   chan struct{}
	renewed wake.Signal

	calls      atomic.Int32
	lastAnswer atomic.Pointer[time.Time]
	// overdue is true once the kubelet has had registrationPatience to connect.
	overdue atomic.Bool
	status  atomic.Pointer[registerapi.RegistrationStatus]
	opened  sync.Once
}

func newRegistration(l layout) *registration {
	return &registration{layout: l, first: make(chan struct{})}
}

// serve listens until ctx ends and the calls in flight are answered.
func (r *registration) serve(ctx context.Context, env *node.Env, claims *claims) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var helper *kubeletplugin.Helper
	// Under the lock, so that the other process never sees a socket that is bound but not yet listening.
	err := env.Ledger.With(ctx, func(*grant.Ledger) (err error) {
		r.layout.removeDeadSockets(ctx)
		helper, err = kubeletplugin.Start(context.WithoutCancel(ctx), kubeletService{claims, ctx, stop},
			kubeletplugin.DriverName(env.DriverName),
			kubeletplugin.NodeName(env.NodeName),
			kubeletplugin.KubeClient(env.Client),
			kubeletplugin.RegistrarDirectoryPath(r.layout.registryDir),
			kubeletplugin.PluginDataDirectoryPath(r.layout.pluginDir),
			kubeletplugin.RollingUpdate(types.UID(r.layout.instance)),
			// The ledger's lock does this, and covers the background tasks too.
			kubeletplugin.Serialize(false),
			kubeletplugin.GRPCInterceptor(r.intercept),
		)
		return err
	})
	if err != nil {
		return err
	}
	r.listening.Store(true)
	r.reportSilence(ctx, env)
	<-ctx.Done()
	r.drain()
	helper.Stop()
	if err := context.Cause(ctx); errors.Is(err, errServerDied) {
		return err
	}
	return nil
}

// reportSilence tells the cluster if the kubelet does not connect, until it has.
func (r *registration) reportSilence(ctx context.Context, env *node.Env) {
	if !wake.Sleep(ctx, registrationPatience) {
		return
	}
	r.overdue.Store(true)
	registered := r.renewed.Wait()
	err := r.problem()
	if err == nil || env.State().Mode == api.DevicePlugin {
		return
	}
	klog.FromContext(ctx).Error(err, "No devices are published")
	env.Reporter.Set("kubelet", finding.New(finding.Error, "kubelet-not-registered", "%v", err))
	select {
	case <-registered:
		env.Reporter.Set("kubelet")
	case <-ctx.Done():
	}
}

func (r *registration) live(ctx context.Context) error {
	if !r.listening.Load() {
		return nil
	}
	return errors.Join(
		kubelet.Call(r.layout.registrationSocket(), func(conn *grpc.ClientConn) error {
			_, err := registerapi.NewRegistrationClient(conn).GetInfo(ctx, &registerapi.InfoRequest{})
			return err
		}),
		kubelet.Call(r.layout.serviceSocket(), func(conn *grpc.ClientConn) error {
			_, err := drapb.NewDRAPluginClient(conn).NodeUnprepareResources(ctx, &drapb.NodeUnprepareResourcesRequest{})
			return err
		}),
	)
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
	r.status.Store(status)
	if status.GetPluginRegistered() {
		klog.FromContext(ctx).Info("Registered with the kubelet")
		r.opened.Do(func() { close(r.first) })
		r.renewed.Fire()
	}
}

func (r *registration) problem() error {
	switch status := r.status.Load(); {
	case status.GetPluginRegistered():
		return nil
	case status != nil:
		return fmt.Errorf("the kubelet refused the plugin: %s", status.GetError())
	case !r.overdue.Load():
		return fmt.Errorf("waiting for the kubelet to connect at %s", r.layout.registrationSocket())
	}
	return fmt.Errorf("the kubelet never connected at %s; set --kubelet-dir, or the chart's kubelet path, to the kubelet's --root-dir",
		r.layout.registrationSocket())
}
