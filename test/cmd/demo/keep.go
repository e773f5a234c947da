package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/fabricwire/fabricwire/test/lab"
)

// The lab has its own network, so kubectl reaches it in two hops: a loopback port on the host leads to a
// socket in a directory that only the user can enter, and that leads to the API server.
const (
	addressFile = "address"
	socketFile  = "api.sock"
	labAddress  = "127.0.0.1:443"
)

// openDoor is the host's half.
func openDoor(ctx context.Context, dir string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() { _ = forward(listener, "unix", filepath.Join(dir, socketFile)) }()
	return os.WriteFile(filepath.Join(dir, addressFile), []byte(listener.Addr().String()), 0o644)
}

// offerCluster is the lab's half. It returns only on a failure.
func offerCluster(l *lab.Lab, dir string) error {
	address, err := os.ReadFile(filepath.Join(dir, addressFile))
	if err != nil {
		return err
	}
	admin, err := os.ReadFile(lab.Kubeconfig)
	if err != nil {
		return err
	}
	kubeconfig, socket := filepath.Join(dir, "kubeconfig"), filepath.Join(dir, socketFile)
	if err := os.WriteFile(kubeconfig, []byte(strings.Replace(string(admin), labAddress, string(address), 1)), 0o644); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", socket)
	if err != nil {
		return err
	}
	if err := os.Chmod(socket, 0o666); err != nil {
		return err
	}
	helm, err := exec.LookPath("helm")
	if err != nil {
		return err
	}
	path := strings.Join([]string{l.Kit.Path[0], filepath.Dir(helm), filepath.Dir(l.Kit.Fabricwire)}, ":")
	step("The cluster stays up until Ctrl-C. In another terminal:")
	fmt.Printf("export KUBECONFIG=%s PATH=%s:$PATH\nkubectl get resourceslices -o yaml\nfabricwire status\n", kubeconfig, path)
	if !l.Options.RealHardware {
		if err := suggest(l, dir); err != nil {
			return err
		}
	}
	return forward(listener, "tcp", labAddress)
}

func forward(listener net.Listener, network, address string) error {
	for {
		client, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer client.Close()
			server, err := new(net.Dialer).DialContext(context.Background(), network, address)
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(server, client)
				_ = server.Close()
			}()
			_, _ = io.Copy(client, server)
		}()
	}
}
