package standalone

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/atomicfile"
	"github.com/fabricwire/fabricwire/internal/dirwatch"
)

const specMode = 0o644

// Save makes the file hold spec, readable by all, or removes it if spec is nil.
func Save(path string, spec []byte) error {
	if err := save(path, spec); err != nil {
		return fmt.Errorf("save CDI spec: %w", err)
	}
	return nil
}

func save(path string, spec []byte) error {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		// Such as /dev/null or a pipe, which must be neither replaced nor removed.
		return os.WriteFile(path, spec, specMode)
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if spec == nil {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	if err == nil && info.Mode().Perm() == specMode {
		if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, spec) {
			return nil
		}
	}
	if err := makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	return atomicfile.WriteDurably(path, spec, specMode)
}

// makeDir ignores the umask, so that rootless engines can reach the spec.
func makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

// Keep rewrites the file whenever the devices change or it is deleted, until ctx
// ends or a write fails.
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
	dir := filepath.Dir(path)
	err = dirwatch.Start(ctx, []string{filepath.Dir(dir), dir}, func(event dirwatch.Event) {
		if event.Path == "" || event.Path == dir || event.Gone && event.Path == path {
			update(func() error { return nil })
		}
	})
	if err != nil {
		note(fmt.Sprintf("a deleted spec will be restored only when the devices change: %v", err))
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
