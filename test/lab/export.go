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
	// Own is set for a node from ExportAnotherNode. It is a directory with the files that replace some of those in Paths.
	Own string
	// PodSubnet needs a route to that machine.
	PodSubnet string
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
		PodSubnet:  l.first.podSubnet(),
		Containerd: l.first.Containerd.command,
		Kubelet:    kubelet,
	}
}

// ExportAnotherNode sets up one more node beside the first, which ExportNode has returned. Nodes then has it too.
func (l *Lab) ExportAnotherNode(t T, first Export, name, address string) Export {
	t.Helper()
	n := &Node{Name: name, Address: address, lab: l, number: len(l.Nodes()), root: filepath.Join(nodesDir, name)}
	n.writeKubeconfig(t)
	n.writeConfig(t, "cni.conflist", cniConfigDir+"/lab.conflist")
	export := first
	export.Own, export.PodSubnet, export.Kubelet = n.root, n.podSubnet(), n.configureKubelet(t, address)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nodes = append(l.nodes, n)
	return export
}
