package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/fabricwire/fabricwire/internal/verify/wire"
)

// answerTimeout is how long a pod may take over what needs no card.
const answerTimeout = 30 * time.Second

// attachFunc joins in and out to the agent of a pod, until ctx ends or the connection breaks.
type attachFunc func(ctx context.Context, pod string, in io.Reader, out io.Writer) error

func (r *run) attachToPod(ctx context.Context, pod string, in io.Reader, out io.Writer) error {
	url := r.Client.CoreV1().RESTClient().Post().Namespace(r.Namespace).Resource("pods").Name(pod).SubResource("attach").
		VersionedParams(&corev1.PodAttachOptions{Container: agentContainer, Stdin: true, Stdout: true}, scheme.ParameterCodec).URL()
	websocket, err := remotecommand.NewWebSocketExecutor(r.Config, http.MethodGet, url.String())
	if err != nil {
		return err
	}
	spdy, err := remotecommand.NewSPDYExecutor(r.Config, http.MethodPost, url)
	if err != nil {
		return err
	}
	either, err := remotecommand.NewFallbackExecutor(websocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	if err != nil {
		return err
	}
	// client-go would log errors whenever a connection is closed.
	return either.StreamWithContext(logr.NewContext(ctx, logr.Discard()), remotecommand.StreamOptions{Stdin: in, Stdout: out})
}

// lastID keeps a reply that comes late from being taken for that to a later request.
var lastID atomic.Uint64

// session is a connection to one pod. A pod has one at a time, and only while it has work.
type session struct {
	site     *site
	key      string
	requests *wire.Writer[wire.Request]
	// ended is closed once err is set.
	ended chan struct{}
	err   error
	end   func(error)

	mu        sync.Mutex
	exchanges map[uint64]chan wire.Reply
}

// exchange is the messages with one ID.
type exchange struct {
	*session
	id      uint64
	replies <-chan wire.Reply
}

var errOtherRelease = errors.New("the fabricwire in --agent-image is of another release than this command")

// connect returns a session whose pod has answered. The caller must close it.
func (r *run) connect(ctx context.Context, s *site) (*session, error) {
	ctx, cancel := context.WithCancel(ctx)
	toPod, requests := io.Pipe()
	replies, fromPod := io.Pipe()
	c := &session{site: s, key: r.key, requests: wire.NewWriter[wire.Request](requests), ended: make(chan struct{}), exchanges: map[uint64]chan wire.Reply{}}
	var once sync.Once
	c.end = func(err error) {
		once.Do(func() {
			c.err = err
			close(c.ended)
			cancel()
			_, _ = requests.Close(), fromPod.Close()
		})
	}
	context.AfterFunc(ctx, c.close)
	go func() {
		c.end(cmp.Or(r.attach(ctx, s.pod, toPod, fromPod), errors.New("the pod hung up")))
	}()
	go func() { _ = wire.Read(replies, c.deliver) }() // a pipe that is closed gives no error

	hello := c.open()
	defer hello.forget()
	defer time.AfterFunc(answerTimeout, func() { c.end(fmt.Errorf("no answer within %s", answerTimeout)) }).Stop()
	for {
		// The runtime may pass on the first request before it has begun to copy the replies.
		hello.send(wire.Request{Hello: true})
		select {
		case reply := <-hello.replies:
			if reply.Version == wire.Version {
				return c, nil
			}
			c.end(errOtherRelease)
		case <-c.ended:
			return nil, c.err
		case <-time.After(time.Second):
		}
	}
}

func (c *session) close() { c.end(context.Canceled) }

func (c *session) deliver(reply wire.Reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case c.exchanges[reply.ID] <- reply:
	default: // Nobody waits for it. The programs take turns, so a live exchange never falls that far behind.
	}
}

func (c *session) open() exchange {
	c.mu.Lock()
	defer c.mu.Unlock()
	id, replies := lastID.Add(1), make(chan wire.Reply, 64)
	c.exchanges[id] = replies
	return exchange{c, id, replies}
}

func (e exchange) forget() {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.exchanges, e.id)
}

// send fails only once the session has ended, which the wait for a reply sees.
func (e exchange) send(request wire.Request) {
	request.Key, request.ID = e.key, e.id
	_ = e.requests.Write(request)
}
