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
)

// Shown returns what write sends to a pseudo-terminal of that many columns.
func Shown(t *testing.T, columns uint16, write func(terminal *os.File)) string {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)
	defer func() { _ = screen.Close() }()
	fd := int(screen.Fd())
	must(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	must(unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: columns}))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	must(err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)

	var shown strings.Builder
	done := make(chan error, 1)
	go func() {
		_, err := io.Copy(&shown, screen)
		done <- err
	}()
	write(terminal)
	must(terminal.Close())
	// EIO is how a pseudo-terminal ends.
	if err := <-done; !errors.Is(err, unix.EIO) {
		must(err)
	}
	return strings.ReplaceAll(shown.String(), "\r\n", "\n")
}
