package dirwatch

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/fabricwire/fabricwire/internal/host/wake"
)

// Mounted returns an error once one of the directories is deleted on the host,
// or nil when ctx ends. A bind mount of it stays dead even if the directory is
// made again, and only a restart of the container mounts the new one. The kernel
// sends no event.
func Mounted(ctx context.Context, dirs []string) error {
	for wake.Tick(ctx, 6*time.Second) {
		for _, dir := range dirs {
			var stat syscall.Stat_t
			if syscall.Stat(dir, &stat) == nil && stat.Nlink == 0 {
				return fmt.Errorf("%s was deleted on the host; restarting to mount it again", dir)
			}
		}
	}
	return nil
}
