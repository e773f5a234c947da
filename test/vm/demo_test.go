package vm_test

import (
	"os/exec"
	"regexp"
	"testing"
)

func demo(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "make", "--directory=../..", "demo-rdma").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, want := range []string{`(?m)^unlimited$`, `8388608 bytes in `, `(?m)^\s*65536\s+64\s+[\d.]+`} {
		if !regexp.MustCompile(want).Match(out) {
			t.Errorf("the output lacks %s:\n%s", want, out)
		}
	}
}
