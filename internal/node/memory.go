package node

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/host/dirwatch"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

// memoryRetry is how soon a failed write is tried again, and how often the files are polled if they cannot be watched.
const memoryRetry = 5 * time.Second

func bootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", fmt.Errorf("read the boot id: %w", err)
	}
	return strings.TrimSpace(string(id)), nil
}

// Memory returns the plugin's memory of the cards that the node has had.
func (c *Config) Memory() (*health.Memory, error) {
	boot, err := bootID()
	return health.NewMemory(c.PluginDir(), boot), err
}

// rememberCards keeps the memory equal to the State, and takes the cards whose loss is accepted out of the State.
func (p *Plugin) rememberCards(ctx context.Context, memory *health.Memory) error {
	logger := klog.FromContext(ctx)
	var deleted wake.Signal
	watchErr := dirwatch.Start(ctx, memory.Dirs(), func(event dirwatch.Event) {
		if event.Path == "" || event.Gone {
			deleted.Fire()
		}
	})
	if watchErr != nil {
		logger.Error(watchErr, "Cannot watch the list of this node's cards; polling instead")
	}
	var forgotten []string
	for {
		state, gone := p.env.State(), deleted.Wait()
		var err error
		if state.Settled {
			before := forgotten
			forgotten, err = memory.Sync(state.Health(), sync.OnceValues(p.env.Host.Scan))
			if !slices.Equal(before, forgotten) {
				p.loop.tell(func(in *inputs) { in.forgotten = forgotten })
			}
		}
		if err != nil {
			logger.Error(access.Explain(err), "Cannot store the list of this node's cards; will retry")
		}
		var again <-chan time.Time
		if err != nil || watchErr != nil {
			again = time.After(memoryRetry)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-state.Replaced():
		case <-gone:
		case <-again:
		}
	}
}
