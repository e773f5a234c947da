package terminal_test

import (
	"os"
	"testing"

	"github.com/fabricwire/fabricwire/internal/output/terminal"
	"github.com/fabricwire/fabricwire/internal/output/terminal/terminaltest"
)

func TestColumnsLineUpWhateverTheCellsHold(t *testing.T) {
	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "")
	got := terminaltest.Shown(t, 80, func(screen *os.File) {
		page := terminal.NewPage(screen)
		page.Table([]string{"A", "B"}, [][]terminal.Span{
			{terminal.Bad.Of("down"), terminal.Text("%d", 1), terminal.Text("beyond the headings")},
			terminal.Normal.Each("é\t\x1b[J", ""),
		})
		if err := page.Flush(); err != nil {
			t.Error(err)
		}
	})
	want := "\x1b[1mA\x1b[0m          \x1b[1mB\x1b[0m\n" +
		"\x1b[31mdown\x1b[0m       1\n" +
		`é\t\x1b[J  -` + "\n"
	if got != want {
		t.Errorf("got\n%q\nwant\n%q", got, want)
	}
}
