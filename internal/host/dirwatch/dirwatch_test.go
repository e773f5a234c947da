package dirwatch

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// watch starts a watcher, and returns a function that tells how often an event has come.
func watch(t *testing.T, dirs ...string) func(Event) int {
	t.Helper()
	var mu sync.Mutex
	counts := map[Event]int{}
	testkit.Must(t, Start(t.Context(), dirs, func(event Event) {
		mu.Lock()
		defer mu.Unlock()
		counts[event]++
	}))
	return func(event Event) int {
		mu.Lock()
		defer mu.Unlock()
		return counts[event]
	}
}

// makeUnwatchable puts a link to itself at dir. Unlike a mode, that stops root too.
func makeUnwatchable(dir string) error { return os.Symlink(dir, dir) }

func TestADirectoryIsWatchedOnceItExists(t *testing.T) {
	parent := t.TempDir()
	dir, file := filepath.Join(parent, "dir"), filepath.Join(parent, "dir/file")
	count := watch(t, parent, dir)
	testkit.Must(t, os.Mkdir(dir, 0o755))
	testkit.Eventually(t, "the directory's event", func() bool { return count(Event{Path: dir}) > 0 })
	testkit.Must(t, os.WriteFile(file, nil, 0o644), os.Remove(file))
	testkit.Eventually(t, "the file's events", func() bool {
		return count(Event{Path: file}) > 0 && count(Event{Path: file, Gone: true}) > 0
	})
	if lost := count(Event{}); lost > 0 {
		t.Errorf("events were called lost %d times", lost)
	}
}

func TestStartFailsIfADirectoryCannotBeWatched(t *testing.T) {
	parent := t.TempDir()
	dir := filepath.Join(parent, "dir")
	testkit.Must(t, makeUnwatchable(dir))
	err := Start(t.Context(), []string{parent, dir}, func(Event) {})
	if !errors.Is(err, unix.ELOOP) || !strings.Contains(err.Error(), dir) {
		t.Errorf("got %v", err)
	}
}

func TestALaterFailureIsReportedAsLostEventsUntilARetrySucceeds(t *testing.T) {
	parent := t.TempDir()
	dir, file := filepath.Join(parent, "dir"), filepath.Join(parent, "dir/file")
	count := watch(t, parent, dir)
	// Any new directory makes the watcher add its watches again.
	testkit.Must(t, makeUnwatchable(dir), os.Mkdir(filepath.Join(parent, "other"), 0o755))
	testkit.Eventually(t, "repeated reports of lost events", func() bool { return count(Event{}) >= 2 })

	// A new link does not, so only a retry can find this one.
	testkit.Must(t, os.Remove(dir), os.Symlink(t.TempDir(), dir))
	testkit.Eventually(t, "an event from the directory", func() bool {
		testkit.Must(t, os.WriteFile(file, nil, 0o644), os.Remove(file))
		return count(Event{Path: file}) > 0
	})
}

func TestRunningOutOfWatchesNamesTheSetting(t *testing.T) {
	if err := watchError("/dev", unix.ENOSPC); !strings.Contains(err.Error(), "fs.inotify.max_user_watches") {
		t.Errorf("got %v", err)
	}
}
