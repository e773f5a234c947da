package standalone

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/dirwatch"
)

// recheckInterval is how soon a file that was changed in place is restored. The directory's events do not show that.
const recheckInterval = 2 * time.Second

// Keep rewrites the file whenever the devices change or it is deleted or damaged,
// until ctx ends or a write fails.
func Keep(ctx context.Context, host *device.Host, path string, options Options, note func(string)) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var (
		mu      sync.Mutex
		offered device.Snapshot
		spec    []byte
		failure error
	)
	update := func(change func() error) {
		mu.Lock()
		defer mu.Unlock()
		if ctx.Err() != nil {
			return
		}
		if failure = change(); failure == nil && offered.Devices != nil {
			failure = Save(path, spec)
		}
		if failure != nil {
			stop()
		}
	}
	restore := func() {
		// A pipe would get the spec once more each time.
		if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
			update(func() error { return nil })
		}
	}
	go wait.UntilWithContext(ctx, func(context.Context) { restore() }, recheckInterval)
	dir := filepath.Dir(path)
	err = dirwatch.Start(ctx, []string{filepath.Dir(dir), dir}, func(event dirwatch.Event) {
		if event.Path == "" || event.Path == dir || event.Gone && event.Path == path {
			restore()
		}
	})
	if err != nil {
		note(fmt.Sprintf("a deleted spec will take up to %s to be restored: %v", recheckInterval, err))
	}
	err = host.Watch(ctx, func(s device.Snapshot) {
		update(func() (err error) {
			if offered.Devices == nil {
				// A file from an earlier run may be in use, so nothing is held back at first.
				offered = s
			}
			offered = s.Offered(offered)
			tell := note
			if s.Settling {
				// What is missing now is about to be there.
				tell = func(string) {}
			}
			spec, err = Render(offered, options, tell)
			return err
		})
	})
	stop()
	mu.Lock()
	defer mu.Unlock()
	return errors.Join(err, failure)
}
