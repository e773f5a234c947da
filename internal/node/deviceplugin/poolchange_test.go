package deviceplugin

import (
	"testing"

	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

var unitOfTwo = &pluginapi.ContainerAllocateResponse{Annotations: map[string]string{cardsAnnotation: first + "," + second}}

// In each case the pool is now exclusive and one holder is left. The kubelet hands on the id of another, which has ended.
func TestAnEarlierIDGivesNoCardThatIsStillHeld(t *testing.T) {
	for name, c := range map[string]struct {
		allCards    bool
		held, freed string
		reply       *pluginapi.ContainerAllocateResponse
	}{
		"allCards is turned on": {allCards: true, held: second, freed: first},
		"units are cut":         {allCards: true, held: "all-cards", freed: "all-cards::2", reply: unitOfTwo},
		"shares are cut":        {held: first, freed: first + "::2"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(config *node.Config) {
				withPool(t, config, api.Pool{Name: "ib", Resource: "rdma/ib", Shares: 1, AllCards: c.allCards})
				record(t, config.DevicePluginDir, "rdma/ib", c.held, c.reply)
			})
			client, _, _ := r.connectTo("rdma/ib")
			r.refuses(client, c.freed, "has no free share")
			_, err := r.allocate(client, c.held)
			testkit.Must(t, err)
		})
	}
}

func TestAUnitKeepsItsCardsWhenItsResourceIsRenamed(t *testing.T) {
	r := newRig(t, func(c *node.Config) {
		withPool(t, c, api.Pool{Name: "ib", Resource: "example.com/new", Shares: 1, AllCards: true})
		record(t, c.DevicePluginDir, "example.com/old", "all-cards", unitOfTwo)
	})
	client, _, _ := r.connectTo("example.com/new")
	r.refuses(client, "all-cards", "holds it through example.com/old")
	r.holderGets(2, 1<<20)
}
