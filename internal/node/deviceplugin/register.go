package deviceplugin

import (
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

	"github.com/fabricwire/fabricwire/internal/agent"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/rival"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

const (
	// Retries are quick, because the kubelet fails pods that it admits in between.
	firstRetry = 100 * time.Millisecond
	lastRetry  = time.Second
	// registrationPatience is far above what a kubelet needs to restart.
	registrationPatience = 30 * time.Second
	kubeletSocket        = "kubelet.sock"
)

var errStarting = errors.New("devices are still appearing")

// resource is one class under its name.
type resource struct {
	*Plugin
	class api.Class
	name  string

	mu sync.Mutex
	// socket is set while the kubelet is connected to it.
	socket string
	// state is why the resource is not offered although it should be.
	state error
}

func (r *resource) status() (socket string, state error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.socket, r.state
}

func (r *resource) setStatus(socket string, state error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.socket, r.state = socket, state
}

// states returns the class's devices as they are offered.
func (r *resource) states() []health.State {
	return slices.DeleteFunc(r.agent.Rivals.Conflicts().Withhold(r.agent.Inventory.Current().States),
		func(s health.State) bool { return api.ClassOf(s.Type) != r.class })
}

// keepRegistered offers the resource whenever the node has such devices and no
// rival. Even an empty list would replace the rival's, if the names are the same.
func (r *resource) keepRegistered(ctx context.Context) error {
	logger := klog.FromContext(ctx).WithValues("resource", r.name)
	retry, since, logged := firstRetry, time.Now(), ""
	succeeded := func(socket string) {
		r.setStatus(socket, nil)
		r.agent.Reporter.Set(r.name)
		retry, logged = firstRetry, ""
	}
	for ctx.Err() == nil {
		changed := r.agent.Inventory.Changed.Wait()
		if settled := r.agent.Inventory.Current().Settled; !settled || len(r.states()) == 0 || r.agent.Rivals.Conflicts().Contested(r.class) {
			if settled {
				succeeded("")
			}
			select {
			case <-ctx.Done():
			case <-changed:
			}
			since = time.Now()
			continue
		}
		err := r.serve(ctx, func(socket string) {
			logger.Info("Registered with the kubelet")
			succeeded(socket)
			r.registered.Store(true)
		})
		if err == nil {
			logger.Info("No longer registered with the kubelet")
			r.setStatus("", fmt.Errorf("registering %s with the kubelet again", r.name))
			since = time.Now()
		} else if ctx.Err() == nil {
			err = fmt.Errorf("offer %s: %w", r.name, access.Explain(err))
			r.setStatus("", err)
			if time.Since(since) > registrationPatience && logged == "" {
				logged = err.Error()
				logger.Error(err, "No devices are offered; retrying for ever")
				r.agent.Reporter.Set(r.name, finding.New(finding.Error, "kubelet-not-registered", "%v", err).
					WithFix("Set --device-plugin-dir, or the chart's paths.devicePlugins, to the directory that holds the kubelet's "+kubeletSocket+"."))
			}
		}
		wake.Sleep(ctx, retry)
		retry = min(2*retry, lastRetry)
	}
	return nil
}

// serve registers once, and returns nil when that registration has ended. The
// kubelet ends it by hanging up: when it stops, and before 1.37 also when any
// earlier plugin of the resource does, such as the old pod of a rolling update.
func (r *resource) serve(ctx context.Context, registered func(socket string)) error {
	// A new name each time, since the kubelet refuses one that it thinks is still connected.
	socket := filepath.Join(r.options.DevicePluginDir, fmt.Sprintf("%s%s-%s.sock", rival.OwnSocketPrefix, r.class, strings.ToLower(rand.Text()[:8])))
	listener, err := (&net.ListenConfig{}).Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	s := &service{resource: r, watched: make(chan struct{}), end: end}
	server := grpc.NewServer()
	pluginapi.RegisterDevicePluginServer(server, s)
	go func() {
		_ = server.Serve(listener)
		end()
	}()
	defer func() {
		server.Stop()
		_ = listener.Close()
	}()

	registering, cancel := context.WithTimeout(ctx, registrationPatience)
	defer cancel()
	err = agent.Call(filepath.Join(r.options.DevicePluginDir, kubeletSocket), func(conn *grpc.ClientConn) error {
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
	return agent.Call(socket, func(conn *grpc.ClientConn) error {
		_, err := pluginapi.NewDevicePluginClient(conn).GetDevicePluginOptions(ctx, &pluginapi.Empty{})
		return err
	})
}

// removeDeadSockets clears up after pods that were killed.
func removeDeadSockets(node fs.FS, dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), rival.OwnSocketPrefix) || entry.Type() != fs.ModeSocket {
			continue
		}
		socket := filepath.Join(dir, entry.Name())
		if live, err := nodefs.Listening(node, nodefs.Name(socket)); err == nil && !live {
			_ = os.Remove(socket)
		}
	}
}
