package efa_test

import (
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/test/lab/vm"
)

func demo(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "make", "--directory=../..", "demo-efa").CombinedOutput()
	t.Logf("%s", out)
	if err != nil {
		t.Fatal(err)
	}
	for rank := range 2 {
		wantText(t, string(out), "\nunlimited\n", fmt.Sprintf("rank %d on worker-%[1]d received %d bytes, 0 of them wrong", rank, vm.MPIBytes))
		row := regexp.MustCompile(fmt.Sprintf(`(?m) pci-\S+ +worker-%d +\d+ +(\d+)$`, rank)).FindSubmatch(out)
		if row == nil {
			t.Fatalf("no card is shown as that of worker-%d", rank)
		}
		if received, _ := strconv.Atoi(string(row[1])); received < vm.MPIBytes {
			t.Errorf("the card of worker-%d received %d bytes, want %d", rank, received, vm.MPIBytes)
		}
	}
	if strings.Contains(string(out), "PMIx") {
		t.Error("PMIx complains")
	}
	_, found, _ := strings.Cut(string(out), "$ fabricwire verify ")
	if !regexp.MustCompile(`(?m)^.*pci-0000-11-00-0 .*failed`).MatchString(found) || !strings.Contains(found, "Cordoned 1 card: lab-node-2/pci-0000-11-00-0.") {
		t.Error("verify does not find and cordon the silent card")
	}
}
