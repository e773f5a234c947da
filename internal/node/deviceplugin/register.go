package deviceplugin

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"k8s.io/klog/v2"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
	"github.com/fabricwire/fabricwire/internal/node/rival"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

const (
	// Retries are quick, because the kubelet fails pods that it admits in between.
	quickRetry, slowRetry = 100 * time.Millisecond, time.Second
	// registrationPatience is far above what a kubelet needs to restart.
	registrationPatience = 30 * time.Second
	// drainLimit bounds the wait for the calls in flight when a registration ends.
	drainLimit    = 10 * time.Second
	kubeletSocket = "kubelet.sock"
)

// resource is a pool under one of its names: that of its limits, or the one that only counts its cards.
type resource struct {
	env    *node.Env
	spec   *specFile
	resend *wake.Signal
	pool   api.Pool
	name   string

	mu sync.Mutex
	// socket is set while the kubelet is connected to it.
	socket string
	// failure is that of the last attempt to register.
	failure error
}

func (r *resource) status() (socket string, failure error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.socket, r.failure
}

func (r *resource) setStatus(socket string, failure error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.socket, r.failure = socket, failure
}

// ready returns why the resource is not registered although it should be.
func (r *resource) ready() error {
	state := r.env.State()
	socket, failure := r.status()
	switch {
	case socket != "" || !r.registers(state):
		return nil
	case !state.Settled:
		return errors.New("devices are still appearing")
	}
	return cmp.Or(failure, fmt.Errorf("registering %s with the kubelet", r.name))
}

// devices returns the pool's devices.
func (r *resource) devices(state *node.State) []node.Device {
	return slices.DeleteFunc(slices.Clone(state.Devices), func(d node.Device) bool { return d.Pool != r.pool })
}

// keepRegistered registers the resource whenever the State calls for it, until ctx ends.
func (r *resource) keepRegistered(ctx context.Context) {
	logger := klog.FromContext(ctx).WithValues("resource", r.name)
	since, reported := time.Now(), false
	mended := func(socket string) {
		r.setStatus(socket, nil)
		r.env.Reporter.Set(r.name)
		reported = false
	}
	for ctx.Err() == nil {
		state := r.env.State()
		if !state.Settled || state.Mode == "" || !r.registers(state) {
			mended("")
			select {
			case <-ctx.Done():
			case <-state.Replaced():
			}
			since = time.Now()
			continue
		}
		err := r.serve(ctx, func(socket string) {
			logger.Info("Registered a resource")
			mended(socket)
		})
		if err == nil {
			logger.Info("A resource is no longer registered")
			since = time.Now()
		} else {
			err = fmt.Errorf("offer %s through the kubelet: %w", r.name, access.Explain(err))
		}
		r.setStatus("", err)
		if time.Since(since) < registrationPatience {
			wake.Sleep(ctx, quickRetry)
			continue
		}
		if !reported && ctx.Err() == nil {
			reported = true
			logger.Error(err, "No devices are offered for limits; retrying for ever")
			r.env.Reporter.Set(r.name, finding.New(finding.Error, "kubelet-not-registered", "%v", err).
				WithFix("Set --device-plugin-dir, or the chart's paths.devicePlugins, to the directory that holds the kubelet's "+kubeletSocket+"."))
		}
		wake.Sleep(ctx, slowRetry)
	}
}

// serve registers once, and returns nil when that registration has ended. The
// kubelet ends it by hanging up: when it stops, and before 1.37 also when any
// earlier plugin of the resource does, such as the old pod of a rolling update.
func (r *resource) serve(ctx context.Context, registered func(socket string)) error {
	// A new name each time, since the kubelet refuses one that it thinks is still connected.
	socket := filepath.Join(r.env.DevicePluginDir, fmt.Sprintf("%s%s-%s.sock", rival.OwnSocketPrefix, r.pool.Name, strings.ToLower(rand.Text()[:8])))
	listener, err := (&net.ListenConfig{}).Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	s := &service{resource: r, preStart: r.needsPreStart(r.env.State()), watched: make(chan struct{}), ended: ctx.Done(), end: end}
	server := grpc.NewServer()
	pluginapi.RegisterDevicePluginServer(server, s)
	go func() {
		_ = server.Serve(listener)
		end()
	}()
	defer func() {
		// The kubelet fails a pod for good if its allocation is cut off.
		end()
		defer time.AfterFunc(drainLimit, server.Stop).Stop()
		server.GracefulStop()
		_ = listener.Close()
	}()

	registering, cancel := context.WithTimeout(ctx, registrationPatience)
	defer cancel()
	err = kubelet.Call(filepath.Join(r.env.DevicePluginDir, kubeletSocket), func(conn *grpc.ClientConn) error {
		_, err := pluginapi.NewRegistrationClient(conn).Register(registering, &pluginapi.RegisterRequest{
			Version: pluginapi.Version, Endpoint: filepath.Base(socket), ResourceName: r.name, Options: s.pluginOptions(),
		})
		return err
	})
	if err != nil {
		return err
	}
	select {
	case <-s.watched:
	case <-registering.Done():
		return fmt.Errorf("the kubelet did not ask for devices at %s", socket)
	}
	registered(socket)
	<-ctx.Done()
	return nil
}

func (r *resource) live(ctx context.Context) error {
	socket, _ := r.status()
	if socket == "" {
		return nil
	}
	return kubelet.Call(socket, func(conn *grpc.ClientConn) error {
		_, err := pluginapi.NewDevicePluginClient(conn).GetDevicePluginOptions(ctx, &pluginapi.Empty{})
		return err
	})
}

// removeDeadSockets clears up after pods that were killed.
func removeDeadSockets(files fs.FS, dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), rival.OwnSocketPrefix) || entry.Type() != fs.ModeSocket {
			continue
		}
		socket := filepath.Join(dir, entry.Name())
		if live, err := nodefs.Listening(files, nodefs.Name(socket)); err == nil && !live {
			_ = os.Remove(socket)
		}
	}
}
