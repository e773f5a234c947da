package kubelet

import (
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// Call connects to a gRPC socket for the length of use.
func Call(socket string, use func(*grpc.ClientConn) error) error {
	// Without buffers of its own, a connection for one small call leaves little garbage.
	conn, err := grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithReadBufferSize(0), grpc.WithWriteBufferSize(0))
	if err == nil {
		err = errors.Join(use(conn), conn.Close())
	}
	if err != nil {
		return fmt.Errorf("call %s: %w", socket, err)
	}
	return nil
}
