package status

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api/cardlist"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// cardPage is a plugin whose counters grow each second by what its cards give as their Traffic.
type cardPage struct {
	cards []cardlist.Card
	err   error
}

func (p cardPage) DoRaw(context.Context) ([]byte, error) {
	now := time.Now()
	grown := func(f *cardlist.Flow) *cardlist.Flow {
		if f == nil {
			return nil
		}
		return &cardlist.Flow{Sent: f.Sent * uint64(now.Unix()), Received: f.Received * uint64(now.Unix())}
	}
	var list cardlist.List
	for _, card := range p.cards {
		if card.Traffic != nil {
			card.Traffic = &cardlist.Traffic{Read: now, Bytes: grown(card.Traffic.Bytes), Packets: grown(card.Traffic.Packets)}
		}
		list.Cards = append(list.Cards, card)
	}
	page, err := json.Marshal(list)
	return page, errors.Join(err, p.err)
}

func (cardPage) Stream(context.Context) (io.ReadCloser, error) { return nil, errors.ErrUnsupported }

func TestARunningPodsCardsShowWhetherTheyMoveData(t *testing.T) {
	card := func(kind device.Type, bytes uint64) cardlist.Card {
		return cardlist.Card{Name: "pci-" + string(kind), Type: kind, Traffic: &cardlist.Traffic{Bytes: &cardlist.Flow{Sent: bytes, Received: bytes / 2}}}
	}
	soft := cardlist.Card{Name: "rxe", Type: device.RoCE, Shared: true, Cordon: "cable", Traffic: &cardlist.Traffic{Packets: &cardlist.Flow{Sent: 1500}}}
	slow := card(device.InfiniBand, 1e6)
	slow.Fault, slow.Degraded = "link-degraded", "25 Gb/s"
	// A step back is what a reset looks like.
	reset := card(device.EFA, 1<<64-2)
	of := func(cards ...cardlist.Card) cardPage { return cardPage{cards: cards} }
	for _, c := range []struct {
		page   cardPage
		failed bool
		says   []string
	}{
		{of(card(device.EFA, 11e9), card(device.RoCE, 0)), false,
			[]string{"pci-efa - healthy moving 88 Gb/s 44 Gb/s -", "pci-roce - healthy idle 0 b/s 0 b/s", "1 of 2 cards moved data in 2s"}},
		{of(card(device.EFA, 0), card(device.InfiniBand, 300), cardlist.Card{Type: device.Neuron}), false, []string{"healthy idle 2.4 kb/s", "fallen back to TCP"}},
		{of(soft), false, []string{"moving 1.5 kpkt/s 0 pkt/s cordoned: cable; shared", "also counts the other pods'"}},
		{of(slow), false, []string{"link-degraded moving 8 Mb/s 4 Mb/s 25 Gb/s", "TCP over IPoIB"}},
		{of(reset, cardlist.Card{Name: "dead", Fault: "device-lost", Reason: "it has gone"}), true,
			[]string{"healthy unknown - -", "dead - device-lost unknown - - it has gone", "No card gave counters"}},
		{of(), false, []string{"knows of no device that this pod holds"}},
		{cardPage{err: apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no"))}, false,
			[]string{"is Running on node gpu-2 Not checked: its cards' health and traffic", "the right to get pods/proxy in namespace fw"}},
		{cardPage{err: apierrors.NewServiceUnavailable("no route")}, false, []string{"fw/plugin did not answer on port 9464", "no route"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			client := forbid(cluster(t,
				decode[corev1.Pod](t, "{metadata: {name: p, namespace: ns, uid: u}, spec: {nodeName: gpu-2, resourceClaims: [resourceClaimName: held]}, status: {phase: Running}}"),
				decode[corev1.Pod](t, `{metadata: {name: plugin, namespace: fw, labels: {app.kubernetes.io/name: fabricwire, app.kubernetes.io/component: node}},
					spec: {nodeName: gpu-2, containers: [ports: [containerPort: 9464]]}, status: {containerStatuses: [ready: true]}}`)), "nodes")
			client.AddProxyReactor("pods", func(action clienttesting.Action) (bool, rest.ResponseWrapper, error) {
				return action.(clienttesting.ProxyGetAction).GetParams()[cardlist.PodParameter] == "u", c.page, nil
			})
			options := thePod
			options.Sample, options.PodOnly = 2*time.Second, true
			result := describe(t, client, readiness.Driver{}, options)
			var out strings.Builder
			testkit.Must(t, result.Print(&out))
			wantIn(t, out.String(), c.says...)
			if result.Failed() != c.failed {
				t.Errorf("this counts as a failure (%t):\n%s", result.Failed(), &out)
			}
			options.PodOnly = false
			wantIn(t, strings.Join(describe(t, client, readiness.Driver{}, options).NotChecked, " "), "list Nodes")
		})
	}
}
