package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api/cardlist"
	"github.com/fabricwire/fabricwire/internal/cluster/nodecards"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// Traffic says whether a card carried data while it was watched.
type Traffic string

// The kinds of traffic.
const (
	Moving Traffic = "moving"
	Idle   Traffic = "idle"
	// Uncounted is for a card that has no counters, did not give them, or has had them reset.
	Uncounted Traffic = "unknown"
)

// managementRate, in bytes per second, is well above what a subnet manager's polling puts on an idle InfiniBand port.
const managementRate = 4096

// Card is a device that a running pod holds.
type Card struct {
	Name   string      `json:"name"`
	Type   device.Type `json:"type,omitempty"`
	IBName string      `json:"ibName,omitempty"`
	// Fault is a code, and is empty for a healthy card. Reason is for a Fault, or else for a link that is Degraded.
	Fault    string `json:"fault,omitempty"`
	Degraded bool   `json:"degraded,omitempty"`
	Reason   string `json:"reason,omitempty"`
	// Cordon is the reason for which the card takes no new holders.
	Cordon string `json:"cordon,omitempty"`
	// Shared is true if other pods hold the card, whose traffic counts too.
	Shared  bool    `json:"shared,omitempty"`
	Traffic Traffic `json:"traffic"`
	// Each rate is nil if the card's driver does not count in that unit.
	BytesPerSecond   *Rate `json:"bytesPerSecond,omitempty"`
	PacketsPerSecond *Rate `json:"packetsPerSecond,omitempty"`
}

// Rate is an amount per second in each direction.
type Rate struct {
	Sent     float64 `json:"sent"`
	Received float64 `json:"received"`
}

// failed is false for a degraded link, which still carries its holder's data even where it is withheld from others.
func (c Card) failed() bool { return c.Fault != "" && c.Fault != health.LinkDegraded }

// mayHoldLimits errs on the side of yes for a user who cannot learn the driver's resources.
func (q *podQuestion) mayHoldLimits() bool {
	for name := range resourcehelper.PodRequests(q.pod, resourcehelper.PodResourcesOptions{}) {
		_, served := q.inv.resources[string(name)]
		if served || q.inv.classes == nil && strings.Contains(string(name), "/") {
			return true
		}
	}
	return false
}

// watchCards asks the node's plugin twice about a running pod's cards. What goes wrong is only noted,
// since the rest of the answer stands without them.
func (q *podQuestion) watchCards(ctx context.Context, options Options) {
	if options.Sample <= 0 || q.pod.Status.Phase != corev1.PodRunning || !q.mayHoldClaims && !q.mayHoldLimits() {
		return
	}
	before, after, err := q.sample(ctx, options)
	if err != nil {
		q.inv.skip("its cards' health and traffic: " + err.Error())
		return
	}
	for _, card := range after {
		var earlier *cardlist.Traffic
		if i := slices.IndexFunc(before, func(c cardlist.Card) bool { return c.Name == card.Name }); i >= 0 {
			earlier = before[i].Traffic
		}
		q.result.Cards = append(q.result.Cards, cardOf(card, earlier))
	}
	q.result.Traffic = sumUp(q.result.Cards, options.Sample)
}

func (q *podQuestion) sample(ctx context.Context, options Options) (before, after []cardlist.Card, err error) {
	plugin, err := nodecards.Find(ctx, q.Sources, options.PluginNamespace, q.pod.Spec.NodeName)
	if err != nil {
		return nil, nil, err
	}
	if before, err = plugin.HeldBy(ctx, q.pod.UID); err != nil {
		return nil, nil, err
	} else if len(before) == 0 {
		return nil, nil, errors.New("the node's plugin knows of no device that this pod holds")
	}
	select {
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	case <-time.After(options.Sample):
	}
	after, err = plugin.HeldBy(ctx, q.pod.UID)
	return before, after, err
}

func cardOf(now cardlist.Card, earlier *cardlist.Traffic) Card {
	card := Card{
		Name: now.Name, Type: now.Type, IBName: now.IBName, Fault: now.Fault, Degraded: now.Degraded != "",
		Reason: cmp.Or(now.Reason, now.Degraded), Cordon: now.Cordon, Shared: now.Shared, Traffic: Uncounted,
	}
	if earlier == nil || now.Traffic == nil {
		return card
	}
	elapsed := now.Traffic.Read.Sub(earlier.Read)
	card.BytesPerSecond = rateOf(earlier.Bytes, now.Traffic.Bytes, elapsed)
	card.PacketsPerSecond = rateOf(earlier.Packets, now.Traffic.Packets, elapsed)
	rate, background := cmp.Or(card.BytesPerSecond, card.PacketsPerSecond), 0.0
	if card.Type == device.InfiniBand {
		rate, background = card.BytesPerSecond, managementRate
	}
	switch {
	case rate == nil:
	case max(rate.Sent, rate.Received) > background:
		card.Traffic = Moving
	default:
		card.Traffic = Idle
	}
	return card
}

// rateOf returns nil for counters that are absent, or that were reset in between.
func rateOf(before, after *cardlist.Flow, elapsed time.Duration) *Rate {
	if before == nil || after == nil || after.Sent < before.Sent || after.Received < before.Received || elapsed <= 0 {
		return nil
	}
	return &Rate{float64(after.Sent-before.Sent) / elapsed.Seconds(), float64(after.Received-before.Received) / elapsed.Seconds()}
}

// sumUp says what the cards' traffic means, and what the counters cannot tell apart.
func sumUp(all []Card, sample time.Duration) string {
	cards := slices.DeleteFunc(slices.Clone(all), func(c Card) bool { return c.Type == device.Neuron })
	with := func(traffic Traffic) []Card {
		return slices.DeleteFunc(slices.Clone(cards), func(c Card) bool { return c.Traffic != traffic })
	}
	moving := with(Moving)
	switch {
	case len(cards) == 0:
		return ""
	case len(with(Idle)) == len(cards):
		return fmt.Sprintf("No card moved data in %s. If the job is talking to other nodes now, it has fallen back to TCP; "+
			"fabricwire check in the pod says why", sample)
	case len(with(Uncounted)) == len(cards):
		return "No card gave counters that show whether data moves"
	}
	summary := fmt.Sprintf("%d of %s moved data in %s", len(moving), text.Count(len(cards), "card"), sample)
	if slices.ContainsFunc(moving, func(c Card) bool { return c.Shared }) {
		summary += ". A shared card also counts the other pods' data"
	}
	if slices.ContainsFunc(moving, func(c Card) bool { return c.Type == device.InfiniBand }) {
		summary += ". An InfiniBand port also counts TCP over IPoIB"
	}
	return summary
}
