package nri

import (
	"testing"

	"github.com/containerd/nri/pkg/api"
)

func TestHostNetworkIsReadAsEachRuntimeSendsIt(t *testing.T) {
	without := []*api.LinuxNamespace{{Type: "mount"}, {Type: "ipc"}}
	with := append([]*api.LinuxNamespace{{Type: "network", Path: "/var/run/netns/x"}}, without...)
	for name, c := range map[string]struct {
		sandbox, container []*api.LinuxNamespace
		want               bool
	}{
		"its own network":                   {with, with, false},
		"the host's under containerd":       {without, with, true},
		"the host's under CRI-O":            {with, without, true},
		"a container whose spec is missing": {with, nil, false},
	} {
		sandbox := &api.PodSandbox{Linux: &api.LinuxPodSandbox{Namespaces: c.sandbox}}
		if got := describe(sandbox, &api.Container{Linux: &api.LinuxContainer{Namespaces: c.container}}, false).HostNetwork; got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
