package nri

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/containerd/nri/pkg/stub"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/host/access"
)

const (
	// pluginName is what a pod's required-plugins annotation names.
	pluginName = "fabricwire"
	// pluginIndex is late, so that what other plugins set is visible to this one.
	pluginIndex = "90"

	firstRetry = 100 * time.Millisecond
	// lastRetry is short because holders that start in between depend on their specs alone.
	lastRetry        = 2 * time.Second
	handshakeTimeout = 30 * time.Second
)

// Plugin is a connection to the runtime that restores itself.
type Plugin struct {
	done chan struct{}

	mu      sync.Mutex
	session *session
	err     error
}

// Start connects to the runtime's socket, and keeps doing so until ctx ends. It
// returns after the first attempt, whatever its outcome.
func Start(ctx context.Context, socket string, source Source) *Plugin {
	p := &Plugin{done: make(chan struct{})}
	tried := make(chan struct{})
	go p.run(ctx, socket, source, sync.OnceFunc(func() { close(tried) }))
	<-tried
	return p
}

// Wait blocks until the context has ended and the plugin has disconnected.
func (p *Plugin) Wait() { <-p.done }

// Err returns why the plugin is not connected, or nil.
func (p *Plugin) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// Running returns containers that have not stopped, every holder among them. It
// returns false while the plugin is not connected.
func (p *Plugin) Running() ([]Container, bool) {
	s := p.current()
	if s == nil {
		return nil, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.running)), true
}

// Pods returns the pods whose sandbox runs. It returns false while the plugin is not connected.
func (p *Plugin) Pods() ([]types.NamespacedName, bool) {
	s := p.current()
	if s == nil {
		return nil, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.pods)), true
}

func (p *Plugin) current() *session {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.session
}

func (p *Plugin) set(s *session, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.session, p.err = s, err
}

func (p *Plugin) run(ctx context.Context, socket string, source Source, tried func()) {
	defer close(p.done)
	logger := klog.FromContext(ctx).WithName("nri")
	retry, logged := firstRetry, ""
	for {
		s := newSession(source)
		err := serve(ctx, socket, s, func() {
			p.set(s, nil)
			retry, logged = firstRetry, ""
			logger.Info("Connected to the container runtime", "socket", socket)
			tried()
		})
		err = fmt.Errorf("NRI is not connected at %s: %w", socket, access.Explain(err))
		p.set(nil, err)
		tried()
		if ctx.Err() != nil {
			return
		}
		if err.Error() != logged {
			logged = err.Error()
			logger.Error(err, "Cannot adjust containers; retrying for ever. Is NRI enabled in the container runtime?")
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retry):
			retry = min(2*retry, lastRetry)
		}
	}
}

// serve runs one session, and returns why it ended.
func serve(ctx context.Context, socket string, s *session, connected func()) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", socket)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	plugin, err := stub.New(s,
		stub.WithPluginName(pluginName), stub.WithPluginIdx(pluginIndex),
		stub.WithConnection(watchedConn{conn, end}), stub.WithLogger(stubLogger{klog.FromContext(ctx).WithName("nri")}))
	if err != nil {
		return err
	}
	go func() { end(plugin.Run(ctx)) }()

	select {
	case <-ctx.Done():
	case <-time.After(handshakeTimeout):
		end(errors.New("the runtime did not finish the handshake"))
	case containers := <-s.synchronized:
		connected()
		go func() {
			for _, c := range containers {
				s.audit(ctx, c)
			}
		}()
		<-ctx.Done()
	}
	return context.Cause(ctx)
}

// watchedConn ends the session when the runtime hangs up. The library waits for
// ever if that happens during the handshake.
type watchedConn struct {
	net.Conn
	end context.CancelCauseFunc
}

func (c watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil {
		c.end(fmt.Errorf("the runtime closed the connection: %w", err))
	}
	return n, err
}
