// Package terminaltest gives tests a real terminal.
package terminaltest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// Shown returns what write sends to a pseudo-terminal of that many columns.
func Shown(t *testing.T, columns uint16, write func(terminal *os.File)) string {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	testkit.Must(t, err)
	defer func() { _ = screen.Close() }()
	fd := int(screen.Fd())
	testkit.Must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	testkit.Must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: columns}))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	testkit.Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	testkit.Must(t, err)

	var shown strings.Builder
	done := make(chan error, 1)
	go func() {
		_, err := io.Copy(&shown, screen)
		done <- err
	}()
	write(terminal)
	testkit.Must(t, terminal.Close())
	// EIO is how a pseudo-terminal ends.
	if err := <-done; !errors.Is(err, unix.EIO) {
		testkit.Must(t, err)
	}
	return strings.ReplaceAll(shown.String(), "\r\n", "\n")
}
