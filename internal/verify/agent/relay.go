package agent

import (
	"context"
	"net"
	"strconv"
	"time"

	"github.com/fabricwire/fabricwire/internal/verify/wire"
)

// relay stands in for the other end of a program's TCP connection.
type relay struct {
	address string
	// listener is for a program that connects, and nil for one that serves.
	listener net.Listener
}

func newRelay(programServes bool, port int) (r relay, err error) {
	r.address = net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
	if !programServes {
		r.listener, err = net.Listen("tcp", r.address)
	}
	return r, err
}

// connect takes a server's only connection as soon as it listens, so its port is open for moments.
func (r relay) connect(ctx context.Context) (net.Conn, error) {
	if r.listener != nil {
		defer r.listener.Close()
		defer context.AfterFunc(ctx, func() { _ = r.listener.Close() })()
		return r.listener.Accept()
	}
	for {
		if conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.address); err == nil || ctx.Err() != nil {
			return conn, err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// carry returns once the program has exited, which ends ctx, and all that it wrote has been sent.
func (r relay) carry(ctx context.Context, incoming <-chan wire.Relayed, send func(wire.Relayed)) {
	conn, err := r.connect(ctx)
	if err != nil {
		return
	}
	defer conn.Close()
	go func() {
		for {
			select {
			case <-ctx.Done():
				// A child of the program may still have the connection open.
				_ = conn.SetReadDeadline(time.Now().Add(time.Second))
				return
			case message := <-incoming:
				_, _ = conn.Write(message.Data) // a program that has hung up will say why
				if tcp, isTCP := conn.(*net.TCPConn); isTCP && message.Closed {
					_ = tcp.CloseWrite()
				}
			}
		}
	}()
	buffer := make([]byte, 4096)
	for {
		n, err := conn.Read(buffer)
		send(wire.Relayed{Data: buffer[:n], Closed: err != nil})
		if err != nil {
			return
		}
	}
}
