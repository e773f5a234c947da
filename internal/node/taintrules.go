package node

import (
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/fabricwire/fabricwire/internal/api/taintrule"
)

// rulesRecheck is long because every node asks, and only an upgrade of the control plane changes the answer.
const rulesRecheck = 30 * time.Minute

// followTaintRules keeps limits off the cards that DeviceTaintRules taint. Kubernetes applies those to claims only.
// It returns a channel that is closed once they have been read.
func (p *Plugin) followTaintRules() <-chan struct{} {
	rules := taintrule.Source{Client: p.env.Client, Recheck: rulesRecheck}
	source := &cache.ListWatch{ListWithContextFunc: rules.List, WatchFuncWithContext: rules.Watch}
	return followObjects(p, source, &resourceapi.DeviceTaintRule{}, func(all []*resourceapi.DeviceTaintRule) {
		var here []taintrule.Rule
		for _, object := range all {
			if rule := taintrule.Of(p.env.DriverName, object); rule.Selects(p.env.NodeName, rule.Device) {
				here = append(here, rule)
			}
		}
		p.loop.tell(func(in *inputs) { in.node, in.rules = p.env.NodeName, here })
	})
}
