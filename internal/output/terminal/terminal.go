// Package terminal writes output for people: aligned, coloured only on a
// terminal, and with nothing in it that a terminal would obey.
package terminal

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Is reports whether w is a terminal.
func Is(w io.Writer) bool {
	_, is := size(w)
	return is
}

// Width returns the columns of w, or 0 if it is no terminal or does not say.
func Width(w io.Writer) int {
	columns, _ := size(w)
	return columns
}

func size(w io.Writer) (columns int, isTerminal bool) {
	file, isFile := w.(*os.File)
	if !isFile {
		return 0, false
	}
	window, err := unix.IoctlGetWinsize(int(file.Fd()), unix.TIOCGWINSZ)
	if err != nil {
		return 0, false
	}
	return int(window.Col), true
}

// takesColour follows no-color.org, by which an empty NO_COLOR is none.
func takesColour(w io.Writer) bool {
	return os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && Is(w)
}
