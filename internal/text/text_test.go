package text

import "testing"

func TestPlainLeavesNothingForATerminalToObey(t *testing.T) {
	for in, want := range map[string]string{
		`mlx5_0 "é" \n`:  `mlx5_0 "é" \n`,
		"a\x1b[2Jb":      `a\x1b[2Jb`,
		"a\tb\r\n":       `a\tb\r\n`,
		"\xff\u202e\x9b": `\xff\u202e\x9b`,
	} {
		if got := Plain(in); got != want {
			t.Errorf("Plain(%q) = %s, want %s", in, got, want)
		}
	}
}
