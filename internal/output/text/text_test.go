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

func TestPlainJSONEscapesWhatTheEncoderLetsThrough(t *testing.T) {
	in, want := "[\n\"é\x7f\u009b\u202e\"]", "[\n"+`"é\u007f\u009b\u202e"]`
	if got := PlainJSON(in); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
