package node

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/host/atomicfile"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/wake"
)

const (
	// nodePatience is how long a new process waits for its Node before it goes by the stored copy.
	nodePatience = 10 * time.Second
	// copyName is that copy's file, and copyLimit is above the size of any object.
	copyName, copyLimit = "node.json", 4 << 20
)

// nodeCopy is what the plugin needs of its Node.
type nodeCopy struct {
	Version int               `json:"version"`
	Labels  map[string]string `json:"labels"`
	// Cordon has the reason for the whole node, and Cordons those for single devices.
	Cordon  string            `json:"cordon,omitempty"`
	Cordons map[string]string `json:"cordons,omitempty"`
}

func copyOf(object *corev1.Node) *nodeCopy {
	cordons := cordon.Of(object.Annotations)
	return &nodeCopy{Version: 1, Labels: object.Labels, Cordon: cordons.Node, Cordons: cordons.Devices}
}

func (c *nodeCopy) cordons() cordon.Set { return cordon.Set{Node: c.Cordon, Devices: c.Cordons} }

// storedCopy returns nil if there is none that can be read. It outlasts a reboot.
func (c *Config) storedCopy() *nodeCopy {
	var stored nodeCopy
	data, err := hostfs.Bytes(os.DirFS(c.PluginDir()), copyName, copyLimit)
	if err != nil || json.Unmarshal(data, &stored) != nil || stored.Version != 1 {
		return nil
	}
	return &stored
}

// LastLabels returns the labels that the plugin last saw on its Node.
func (c *Config) LastLabels() map[string]string {
	if stored := c.storedCopy(); stored != nil {
		return stored.Labels
	}
	return nil
}

// nodeFollower feeds the loop the Node's labels and cordons, and what follows from them.
type nodeFollower struct {
	*Plugin
	logger klog.Logger

	mu sync.Mutex
	// last is nil until the State has a Mode.
	last  *nodeCopy
	cards selection.Filter
	// saved is false while the file lacks last. Each update of the Node is another try.
	saved bool
}

// followNode never waits for the API server. The State has no Mode, and so no card gets a new holder, until the Node
// has been read: it may have been cordoned while no plugin ran. Where that takes too long, the last process's copy
// stands in, so that limits are served while the API server is away.
func (p *Plugin) followNode(ctx context.Context) {
	f := &nodeFollower{Plugin: p, logger: klog.FromContext(ctx), cards: p.env.Plan.CardsOn(p.env.LastLabels())}
	f.cards.Apply(p.env.Host)
	stored := p.env.storedCopy()
	p.loop.tell(func(in *inputs) {
		if in.plan, in.cards = p.env.Plan, f.cards; stored != nil {
			in.labels, in.cordons = stored.Labels, stored.cordons()
		}
	})
	nodes, selector := p.env.Client.CoreV1().Nodes(), fields.OneTermEqualSelector(metav1.ObjectNameField, p.env.NodeName).String()
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = selector
			return nodes.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = selector
			return nodes.Watch(ctx, options)
		},
	}
	// A Node that is deleted leaves things as they are until the kubelet registers it again.
	followObjects(p, source, &corev1.Node{}, func(all []*corev1.Node) {
		for _, object := range all {
			f.read(copyOf(object))
		}
	})
	p.background(func(ctx context.Context) error {
		if stored != nil && wake.Sleep(ctx, nodePatience) {
			f.fallBack(stored)
		}
		return nil
	})
}

func (f *nodeFollower) read(now *nodeCopy) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.saved && maps.Equal(f.last.Labels, now.Labels) && f.last.cordons().Equal(now.cordons()) {
		return
	}
	f.apply(now)
	path := filepath.Join(f.env.PluginDir(), copyName)
	data, err := json.Marshal(now)
	if err == nil {
		err = atomicfile.Write(path, data, 0o660)
	}
	if f.saved = err == nil; !f.saved {
		_ = os.Remove(path) // an older copy may lack a cordon
		f.logger.Error(access.Explain(err), "Cannot store the Node's labels and cordons; the next process will need the API server")
	}
}

func (f *nodeFollower) fallBack(stored *nodeCopy) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last == nil {
		f.logger.Info("The Node has not been read yet; going by its last known labels and cordons")
		f.apply(stored)
	}
}

func (f *nodeFollower) apply(now *nodeCopy) {
	label := api.Mode(now.Labels[api.ModeLabel])
	mode := api.ModeRule{Default: f.env.Mode, ByLabel: f.env.ModeByLabel}.On(label)
	if f.env.ModeByLabel && (f.last == nil || f.last.Labels[api.ModeLabel] != string(label)) {
		f.logger.Info("Following the node's label", "api", mode)
		if label != "" && label != mode {
			f.env.Events.WarnNode("InvalidAPILabel", fmt.Sprintf(
				"the label %s is %q, so the node serves its default, %s; set it to both, dra or device-plugin", api.ModeLabel, label, mode))
		}
	}
	cards := f.env.Plan.CardsOn(now.Labels)
	if cards.Include.String() != f.cards.Include.String() || cards.Exclude.String() != f.cards.Exclude.String() {
		f.logger.Info("The node's labels choose other cards", "include", cards.Include.String(), "exclude", cards.Exclude.String())
		cards.Apply(f.env.Host)
	}
	f.last, f.cards = now, cards
	f.loop.tell(func(in *inputs) { in.mode, in.labels, in.cordons, in.cards = mode, now.Labels, now.cordons(), cards })
}
