package rival

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/host/nodefs"
)

func TestOnlyAListeningAllocatorIsARival(t *testing.T) {
	const kubelet = "/var/snap/microk8s/common/var/lib/kubelet"
	for _, c := range []struct{ socket, driver, want string }{
		{DevicePluginDir + "/aws-efa-device-plugin.sock", "fabricwire.io", "device plugin"},
		{kubelet + "/device-plugins/aws-efa-device-plugin.sock", "fabricwire.io", "device plugin"},
		{DevicePluginDir + "/neuron-devplugin.sock", "fabricwire.io", "Neuron device plugin"},
		{DevicePluginDir + "/neuroncore-devplugin.sock", "fabricwire.io", "Neuron device plugin"},
		{DevicePluginDir + "/nvidia-gpu.sock", "fabricwire.io", ""},
		{kubelet + "/plugins_registry/dra.net-reg.sock", "fabricwire.io", "DRANET"},
		{kubelet + "/plugins_registry/dra.net-0b7e1c52-6f0a-4a57-9d3e-52c41a2b3c4d-reg.sock", "fabricwire.io", "DRANET"},
		{kubelet + "/plugins_registry/dra.net-reg.sock", "dra.net", "DRANET"},
		{kubelet + "/plugins_registry/dra.net-1a2b3c4d-reg.sock", "dra.net", ""},
		{kubelet + "/plugins_registry/dra.net-0b7e1c52-6f0a-4a57-9d3e-52c41a2b3c4d-reg.sock", "dra.net", "DRANET"},
		{kubelet + "/plugins_registry/fabricwire.io-1a2b3c4d-reg.sock", "fabricwire.io", ""},
		{kubelet + "/plugins_registry/fabricwire.io-1a2b3c4d-reg.sock", "dra.net", "fabricwire's DRA driver"},
		{kubelet + "/plugins_registry/neuron.aws.com-reg.sock", "fabricwire.io", "Neuron"},
		{DevicePluginDir + "/fabricwire-efa-abcdefgh.sock", "fabricwire.io", ""},
		{kubelet + "/plugins_registry/dra.network.example-reg.sock", "fabricwire.io", ""},
	} {
		root := t.TempDir()
		node, err := nodefs.Open(root)
		if err = errors.Join(err, os.MkdirAll(filepath.Dir(root+c.socket), 0o755)); err != nil {
			t.Fatal(err)
		}
		// The whole path is too long for an address.
		t.Chdir(filepath.Dir(root + c.socket))
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Base(c.socket)})
		if err != nil {
			t.Fatal(err)
		}
		listener.SetUnlinkOnClose(false)
		self := Self{Driver: c.driver, KubeletDir: kubelet}
		rivals, err := self.Find(node)
		if found := len(rivals) == 1 && strings.Contains(rivals[0].Name, c.want) && rivals[0].Socket == c.socket; err != nil || found != (c.want != "") {
			t.Errorf("%s beside %s: got %v, %v; want %q", c.socket, c.driver, rivals, err, c.want)
		}
		_ = listener.Close()
		if rivals, err := self.Find(node); rivals != nil || err != nil {
			t.Errorf("dead %s: got %v, %v", c.socket, rivals, err)
		}
	}
}
