package node

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/fabricwire/fabricwire/internal/host/wake"
)

// followKubeletVersion sets [State.KubeletSparesDRALimits]. It asks only once that matters, which on most nodes is never.
func (p *Plugin) followKubeletVersion(ctx context.Context) error {
	if !p.await(ctx, func(s *State) bool {
		return slices.ContainsFunc(s.Devices, func(d Device) bool { return d.LimitViaDRA })
	}) {
		return nil
	}
	for ok := true; ok; ok = wake.Sleep(ctx, 10*time.Second) {
		object, err := p.env.Client.CoreV1().Nodes().Get(ctx, p.env.NodeName, metav1.GetOptions{})
		if err == nil {
			v, err := version.ParseGeneric(object.Status.NodeInfo.KubeletVersion)
			p.loop.tell(func(in *inputs) { in.kubeletSparesDRALimits = err == nil && v.AtLeast(version.MajorMinor(1, 36)) })
			break
		}
	}
	return nil
}
