// Package cardlist is the page on which a node plugin lists its cards. It has what no API object can:
// the cards that are in no ResourceSlice, which of them a limit holds, and their traffic.
//
// The page needs no credentials, so it never names a pod. It only answers for a pod's UID,
// which cannot be guessed, and which only those who may read that pod know.
package cardlist

import (
	"time"

	"github.com/fabricwire/fabricwire/device"
)

const (
	// Path is beside /metrics, on the same port.
	Path = "/cards"
	// PodParameter takes a pod's UID. It narrows the list to the cards that the pod holds, and adds their traffic.
	PodParameter = "pod"
)

// List is the page, in JSON.
type List struct {
	Cards []Card `json:"cards"`
}

// Card is a device of the node.
type Card struct {
	Name    string      `json:"name"`
	Type    device.Type `json:"type,omitempty"`
	IBName  string      `json:"ibName,omitempty"`
	Address string      `json:"pciAddress,omitempty"`
	Netdev  string      `json:"netdev,omitempty"`
	// Fault is the code of what is wrong with the card, and Reason says it in words.
	Fault  string `json:"fault,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Degraded says how a link that works falls short.
	Degraded string `json:"degraded,omitempty"`
	// Cordon is the reason for which the card takes no new holders.
	Cordon string `json:"cordon,omitempty"`
	// Skipped is set for a card that is not offered though nothing is wrong with it.
	Skipped device.SkipCode `json:"skipped,omitempty"`
	// Shared is true if another pod holds the card too.
	Shared bool `json:"shared,omitempty"`
	// Traffic is nil if the card did not answer.
	Traffic *Traffic `json:"traffic,omitempty"`
}

// Traffic is a card's counters at one moment, summed over its ports.
type Traffic struct {
	// Read is by the node's clock.
	Read time.Time `json:"read"`
	// Bytes and Packets are nil if the card's driver does not count them.
	Bytes   *Flow `json:"bytes,omitempty"`
	Packets *Flow `json:"packets,omitempty"`
}

// Flow is a count in each direction.
type Flow struct {
	Sent     uint64 `json:"sent"`
	Received uint64 `json:"received"`
}
