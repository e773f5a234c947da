// Package nodecards asks a node's plugin for its list of cards, by way of the API server's proxy.
package nodecards

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/fabricwire/fabricwire/internal/api/cardlist"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// timeout is for a firewall that drops the API server's packets. The plugin answers within 5 s.
const timeout = 8 * time.Second

// Plugin is a plugin's pod that can be asked.
type Plugin struct {
	client kubernetes.Interface
	pod    readiness.Plugin
}

// Find looks for the node's plugin in a namespace, or in all for "".
func Find(ctx context.Context, sources readiness.Sources, namespace, node string) (Plugin, error) {
	var pods []readiness.Plugin
	_, err := sources.PluginsOn(namespace, node).Each(ctx, func(pod *corev1.Pod) { pods = append(pods, readiness.PluginOf(pod)) })
	switch {
	case apierrors.IsForbidden(err) && namespace == "":
		return Plugin{}, errors.New("you may not list pods in all namespaces to find the node's plugin; give --plugin-namespace")
	case apierrors.IsForbidden(err):
		return Plugin{}, fmt.Errorf("finding the node's plugin takes the right to list pods in namespace %s", namespace)
	case err != nil:
		return Plugin{}, err
	}
	// During a surge update both pods know the same.
	i := slices.IndexFunc(pods, func(p readiness.Plugin) bool { return p.Ready && !p.Leaving })
	if i < 0 {
		i = slices.IndexFunc(pods, func(p readiness.Plugin) bool { return !p.Started.IsZero() })
	}
	if i < 0 {
		return Plugin{}, fmt.Errorf("no plugin pod runs on node %s", node)
	}
	return Plugin{sources.Client, pods[i]}, nil
}

// All returns every card of the node.
func (p Plugin) All(ctx context.Context) ([]cardlist.Card, error) { return p.get(ctx, nil) }

// HeldBy returns a pod's cards with their traffic.
func (p Plugin) HeldBy(ctx context.Context, pod types.UID) ([]cardlist.Card, error) {
	return p.get(ctx, map[string]string{cardlist.PodParameter: string(pod)})
}

func (p Plugin) get(ctx context.Context, parameters map[string]string) ([]cardlist.Card, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	pod, port := p.pod.Namespace+"/"+p.pod.Name, strconv.Itoa(int(p.pod.Port))
	page, err := p.client.CoreV1().Pods(p.pod.Namespace).ProxyGet("http", p.pod.Name, port, cardlist.Path, parameters).DoRaw(ctx)
	switch {
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("asking the node's plugin takes the right to get pods/proxy in namespace %s", p.pod.Namespace)
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("plugin pod %s has just gone, or is of an older version", pod)
	case err != nil:
		return nil, fmt.Errorf("plugin pod %s did not answer on port %s, which the API server must be able to reach: %s",
			pod, port, text.Clip(err.Error()+" "+string(page), 300))
	}
	var list cardlist.List
	if err := json.Unmarshal(page, &list); err != nil {
		return nil, fmt.Errorf("read the answer of plugin pod %s: %w", pod, err)
	}
	return list.Cards, nil
}
