package dirwatch

import (
	"context"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Opened returns a channel that gives true once any process opens the file, which need not exist yet, or false when ctx ends.
func Opened(ctx context.Context, file string) (<-chan bool, error) {
	result := make(chan bool, 1)
	tell := func(opened bool) {
		select {
		case result <- opened:
		default:
		}
	}
	context.AfterFunc(ctx, func() { tell(false) })
	return result, start(ctx, []string{filepath.Dir(file)}, unix.IN_OPEN, func(event Event) {
		if event.Path == file {
			tell(true)
		}
	})
}
