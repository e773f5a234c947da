package doctor_test

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/output/finding/findingtest"
)

const (
	started  = "= Starting Amazon Elastic Fabric Adapter Installation Script =\n"
	diskFull = "  installing package efa-2.1.1-1.amzn2.x86_64 needs 7MB on the / filesystem\n\nDisk Requirements:\n" +
		"  At least 7MB more space needed on the / filesystem.\n\nError: Failed to install packages.\n"
	failed    = "Error: failed to install EFA packages, exiting\n"
	completed = "=====\nEFA installation complete.\n"
	unbound   = "error driver-not-bound"
)

func broken(name, log string, want ...string) scenario {
	return scenario{name: name, hardware: unbind(1), files: files{outputLog: log}, want: append([]string{unbound}, want...)}
}

var hostScenarios = []scenario{
	broken("full disk", started+diskFull+failed,
		`error efa-installer-failed: because the disk was full ("At least 7MB more space needed on the / filesystem", then "Error: failed to install EFA packages, exiting")`),
	broken("the failure's line is given", started+diskFull+failed, "error efa-installer-failed: /var/log/cloud-init-output.log:8"),
	broken("log with CRLF and no last newline", strings.TrimSpace(strings.ReplaceAll(diskFull+failed, "\n", "\r\n")), "error efa-installer-failed: disk was full"),
	broken("log with carriage returns alone", strings.ReplaceAll(started+completed+started+diskFull+failed, "\n", "\r"), "error efa-installer-failed: disk was full"),
	broken("log with a long progress bar and binary", strings.Repeat("#\r\xff\x00", 100_000)+"\n"+failed, "error efa-installer-failed: output.log:2"),
	broken("a later run succeeded", started+diskFull+failed+started+completed),
	broken("a later run failed", started+completed+started+failed, "error efa-installer-failed: failed (\"Error"),
	broken("user data claims success", started+failed+"EFA installation completed successfully\n", "error efa-installer-failed"),
	broken("an earlier full disk is not the cause", "No space left on device\n"+started+failed, "error efa-installer-failed: failed (\"Error"),
	broken("a distant full disk is not the cause", "No space left on device\n"+strings.Repeat("x\n", 400)+failed, "error efa-installer-failed: failed (\"Error"),
	broken("another program's errors", "Unsupported operating system\nNo space left on device\n"),
	broken("unsupported system", started+"Unsupported operating system.\n", "error efa-installer-failed: does not support this operating system"),
	broken("no repository", started+"curl: (6) Could not resolve host: x\nError: failed to install third-party dependencies, exiting\n", "error efa-installer-failed: out of reach"),
	broken("locked", started+"E: Could not get lock /var/lib/dpkg/lock-frontend\n"+failed, "error efa-installer-failed: was locked"),
	{
		name: "rotated log", hardware: unbind(1), files: files{outputLog: "", outputLog + ".1": diskFull + failed},
		want: []string{unbound, "error efa-installer-failed: output.log.1:7"},
	},
	{name: "installer failed but EFA works", files: files{outputLog: diskFull + failed}, want: []string{"info efa-installer-failed: driver works"}},
	{name: "a log in UTF-16", files: files{outputLog: inUTF16(diskFull + failed)}, want: []string{"info efa-installer-failed: driver works"}},
	{name: "no logs", files: files{"var/log": gone}, want: []string{"info not-checked: EFA installer: /var/log/cloud-init-output.log is not there"}},
	{name: "log is a loop", files: files{outputLog: "-> /" + outputLog}, want: []string{"info not-checked: too many levels"}},

	{name: "exclusive netns", files: files{"sys/module/ib_core/parameters/netns_mode": "N\n"}, want: []string{"error netns-exclusive"}},
	{name: "no huge pages", files: files{"sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages": "0\n"}, want: []string{"warning no-huge-pages"}},
	{name: "huge pages unknown", files: files{"sys/kernel": gone}, want: []string{"info not-checked: huge pages"}},
	{name: "RoCE needs no huge pages", machine: "roce", files: files{"sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages": "0\n"}},
	{name: "no peer memory", machine: "g6.48xlarge", files: files{"sys/module/nvidia/taint": "POE\n", "sys/module/efa_nv_peermem": gone}, want: []string{"warning peer-memory-missing: rdmap150s0"}},
	{name: "only dma-buf", machine: "g6.48xlarge", files: files{"sys/module/nvidia/taint": "OE\n", "sys/module/efa_nv_peermem": gone}, want: []string{"info peer-memory-missing: dma-buf"}},
	{name: "EFA peer memory", machine: "g6.48xlarge", files: files{"sys/module/nvidia/taint": "POE\n", "sys/module/efa_nv_peermem/taint": ""}},
	{name: "nvidia_peermem", machine: "infiniband", files: files{"sys/module/nvidia/taint": "POE\n", "sys/module/nvidia_peermem/taint": ""}},
	{name: "no GPU driver", machine: "g6.48xlarge", files: files{"sys/module/nvidia": gone}, want: []string{"info not-checked: peer memory"}},
	{name: "SELinux enforcing", files: files{"sys/fs/selinux/enforce": "1"}, want: []string{"info selinux-enforcing: spc_t"}},
	{name: "SELinux permissive", files: files{"sys/fs/selinux/enforce": "0"}},
}

func TestAnyLogIsJudgedLikeItsCaptureAndNeverQuoted(t *testing.T) {
	pieces := []string{started, diskFull, failed, completed, "Unsupported operating system", "No space left on device", "\n", "\r", "\xff", " TOKEN=hunter2 ", strings.Repeat("\n", 301)}
	random := rand.New(rand.NewPCG(1, 2))
	for range 60 {
		var log string
		for range random.IntN(12) {
			log += pieces[random.IntN(len(pieces))]
		}
		node, setup := broken("", log).build(t)
		live := examine(t, node, setup)
		if replay := replayed(t, node, setup); !reflect.DeepEqual(live, replay) || strings.Contains(findingtest.List(live), "hunter2") {
			t.Fatalf("log %q gives\n%sand its capture\n%s", log, findingtest.List(live), findingtest.List(replay))
		}
	}
}
