package lab

import (
	"bytes"
	"os"
	"path/filepath"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// Export is what another machine needs to be the lab's node.
type Export struct {
	// Paths are to be copied there, with their owners and extended attributes.
	Paths []string
	// Containerd and Kubelet are the commands to run there.
	Containerd, Kubelet []string
}

// ExportNode sets up the node of a lab with ExternalNode, to run at the given address with a route to NodeIP.
// The standard images and the given ones are already unpacked in it.
func (l *Lab) ExportNode(t T, address string, images ...Image) Export {
	t.Helper()
	l.first.startContainerd(t)
	for _, image := range images {
		l.LoadImage(t, image)
	}
	l.first.Containerd.Kill()

	kubeconfig, err := os.ReadFile(kubeletKubeconfig)
	testkit.Must(t, err)
	testkit.Must(t, writeFile(kubeletKubeconfig, bytes.ReplaceAll(kubeconfig, []byte("//127.0.0.1:"), []byte("//"+NodeIP+":"))))
	kubelet := l.first.configureKubelet(t, address)
	kubeletFiles, err := filepath.Glob(stateDir + "/kubelet.*")
	testkit.Must(t, err)
	return Export{
		Paths:      append(kubeletFiles, "/var/lib/containerd", ContainerdConfig, cniConfigDir, certFile, keyFile),
		Containerd: l.first.Containerd.command,
		Kubelet:    kubelet,
	}
}
