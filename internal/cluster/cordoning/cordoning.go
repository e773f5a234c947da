// Package cordoning is the commands cordon and uncordon. It turns the names that people
// know into those of devices, and changes nothing unless it understands all of them.
package cordoning

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/output/natural"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// Client changes a cluster's cordons.
type Client struct {
	readiness.Sources
	// PluginNamespace holds the plugin's pods. If it is empty, they are looked for everywhere.
	PluginNamespace string
}

// Cordon cordons some devices of a node, or the node if it is given none. It returns what it did, a line for each.
func (c Client) Cordon(ctx context.Context, nodeName string, devices []string, reason string) (done []string, err error) {
	node, err := c.node(ctx, nodeName)
	if err != nil {
		return nil, err
	}
	wanted := cordon.Set{Devices: map[string]string{}}
	var known catalogue
	if len(devices) == 0 {
		wanted.Node, done = reason, []string{"Cordoned every device of node " + node.Name}
	} else if known, err = c.catalogueFor(ctx, node, devices); err != nil {
		return nil, err
	}
	for _, name := range devices {
		card, checked, err := known.find(name)
		switch {
		case err != nil:
			return nil, err
		case card.Skipped == device.Excluded:
			return nil, fmt.Errorf("%s is excluded on node %s, so it is the host's and is never handed out", label(card), node.Name)
		case wanted.Devices[card.Name] != "":
			continue
		}
		line := "Cordoned " + label(card) + " on node " + node.Name
		if !checked {
			line += ", unchecked: no ResourceSlice has it, and " + known.incomplete.Error()
		}
		wanted.Devices[card.Name], done = reason, append(done, line)
	}
	if _, err := cordon.Add(ctx, c.Client.CoreV1().Nodes(), node.Name, wanted); err != nil {
		return nil, err
	}
	return done, nil
}

// Uncordon lifts the cordons of some devices of a node, or all its cordons if it is given none.
func (c Client) Uncordon(ctx context.Context, nodeName string, devices []string) (done []string, err error) {
	node, err := c.node(ctx, nodeName)
	if err != nil {
		return nil, err
	}
	present := cordon.Of(node.Annotations)
	lifted := present
	if len(devices) > 0 {
		if lifted, done, err = c.cordonsOf(ctx, node, devices); err != nil {
			return nil, err
		}
	} else if present.Empty() {
		return []string{"Node " + node.Name + " has no cordon"}, nil
	}
	if lifted.Node != "" {
		done = append(done, "Uncordoned node "+node.Name+", which was cordoned for: "+lifted.Node)
	}
	for _, name := range lifted.Names() {
		done = append(done, "Uncordoned "+name+" on node "+node.Name+", which was cordoned for: "+lifted.Devices[name])
	}
	if lifted.Node == "" && present.Node != "" {
		done = append(done, "The whole node stays cordoned for: "+present.Node)
	}
	if _, err := cordon.Remove(ctx, c.Client.CoreV1().Nodes(), node.Name, lifted); err != nil {
		return nil, err
	}
	return done, nil
}

// cordonsOf picks the cordons of these devices, and remarks on each that has none.
func (c Client) cordonsOf(ctx context.Context, node *corev1.Node, devices []string) (picked cordon.Set, remarks []string, err error) {
	present := cordon.Of(node.Annotations)
	// A cordon's own name needs no card behind it, which may be gone for good.
	others := slices.DeleteFunc(slices.Clone(devices), func(name string) bool { return present.Devices[name] != "" })
	var known catalogue
	if len(others) > 0 {
		if known, err = c.catalogueFor(ctx, node, others); err != nil {
			return picked, nil, err
		}
	}
	picked.Devices = map[string]string{}
	for _, name := range devices {
		if present.Devices[name] == "" {
			card, _, err := known.find(name)
			if err != nil {
				return picked, nil, err
			}
			name = card.Name
		}
		switch {
		case present.Devices[name] != "":
			picked.Devices[name] = present.Devices[name]
		case present.Node != "":
			return picked, nil, fmt.Errorf("%s is cordoned with the whole of node %s; uncordon the node, and then cordon the devices that must stay out", name, node.Name)
		default:
			remarks = append(remarks, name+" on node "+node.Name+" has no cordon")
		}
	}
	return picked, remarks, nil
}

// node names some of the cluster's nodes if it has none of this name, those with devices first.
func (c Client) node(ctx context.Context, name string) (*corev1.Node, error) {
	node, err := c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		return node, nil
	} else if !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("get node %s: %w", name, err)
	}
	var served, others []string
	_, err = c.Nodes().Each(ctx, func(node *corev1.Node) {
		if summary := c.Driver.NodeOf(node); summary.ListsResource || summary.Gated() {
			served = append(served, node.Name)
		} else {
			others = append(others, node.Name)
		}
	})
	if err != nil || len(served)+len(others) == 0 {
		return nil, fmt.Errorf("the cluster has no node %q", name)
	}
	natural.Sort(served)
	natural.Sort(others)
	return nil, fmt.Errorf("the cluster has no node %q; it has %s", name, text.Some(append(served, others...), 10))
}
