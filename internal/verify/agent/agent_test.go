package agent

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/internal/verify/tool"
	"github.com/fabricwire/fabricwire/internal/verify/wire"
)

const (
	key     = "secret"
	result  = "echo '4k 32 =32 256k 0.01s 1.00 20.00 0.05'\n"
	counted = "echo 131072 >$COUNTER\n"
)

// newHost has one card, whose fi_pingpong is a script. That can write the card's $COUNTER, and the node's $STAT.
func newHost(t *testing.T, script string) *Host {
	t.Helper()
	root := t.TempDir()
	card := device.Device{Name: "card", IBName: "efa_test", Type: device.EFA, SysPath: "/sys/card", Ports: []device.Port{{Number: 1}}}
	counter := filepath.Join(root, card.SysPath, "ports/1/hw_counters/rx_bytes")
	testkit.Must(t, os.MkdirAll(filepath.Dir(counter), 0o755), os.WriteFile(counter, []byte("0"), 0o644),
		os.WriteFile(root+"/fi_pingpong", []byte("#!/bin/sh\n"+script), 0o755))
	t.Setenv("PATH", root+":"+os.Getenv("PATH"))
	t.Setenv("COUNTER", counter)
	t.Setenv("STAT", root+"/proc/stat")
	testkit.Must(t, os.Mkdir(root+"/proc", 0o755), os.WriteFile(root+"/proc/stat", []byte(stat(0)), 0o644))
	files, err := nodefs.Open(root)
	testkit.Must(t, err)
	return &Host{root: root, files: files, sysfs: device.FromFS(files), snapshot: device.Snapshot{Devices: []device.Device{card}}}
}

func serve(t *testing.T, script string) (*wire.Writer[wire.Request], <-chan wire.Reply) {
	t.Helper()
	host := newHost(t, script)
	in, requests := io.Pipe()
	answers, out := io.Pipe()
	t.Cleanup(func() { testkit.Must(t, requests.Close(), out.Close()) })
	replies := make(chan wire.Reply, 16)
	go func() { _ = Serve(t.Context(), host, wire.Digest(key), in, out) }()
	go func() { _ = wire.Read(answers, func(r wire.Reply) { replies <- r }) }()
	return wire.NewWriter[wire.Request](requests), replies
}

func start(card string, timeout time.Duration) *wire.Start {
	return &wire.Start{Run: tool.FabricData.Paced(0), Card: card, Timeout: timeout}
}

func TestAnExitStatusAloneIsNoPass(t *testing.T) {
	for _, c := range []struct {
		script, card string
		timeout      time.Duration
		want         string
	}{
		{`[ "$FI_EFA_ENABLE_SHM_TRANSFER" = 0 ] || exit 9` + "\n" + counted + result, "card", time.Minute, ""},
		{counted, "card", time.Minute, "fi_pingpong gave no result"},
		{result, "card", time.Minute, "the data went another way"},
		{counted + result + "echo 'fi_close failed' >&2; exit 3", "card", time.Minute, "fi_close failed"},
		{"echo 'Error at iteration=1 size=4096 byte=0'; exit 255", "card", time.Minute, "the data arrived corrupt"},
		{"exec sleep 600", "card", 100 * time.Millisecond, "no answer within 100ms"},
		{counted + result, "another", time.Minute, "the pod has no card another"},
	} {
		t.Run(c.want, func(t *testing.T) {
			requests, replies := serve(t, c.script)
			testkit.Must(t, requests.Write(wire.Request{Key: key, ID: 1, Start: start(c.card, c.timeout)}))
			done := (<-replies).Done
			if !strings.Contains(done.Failure, c.want) || c.want == "" && (done.Failure != "" || done.Micros != 20) {
				t.Errorf("got %+v", done)
			}
		})
	}
}

func TestOnlyTheRunsKeyGivesWork(t *testing.T) {
	requests, replies := serve(t, counted+result)
	for _, other := range []string{"", "guess", wire.Digest(key)} {
		testkit.Must(t, requests.Write(wire.Request{Key: other, ID: 1, Hello: true}),
			requests.Write(wire.Request{Key: other, ID: 2, Start: start("card", time.Minute)}))
	}
	testkit.Must(t, requests.Write(wire.Request{Key: key, ID: 3, Hello: true}))
	if first := <-replies; first.ID != 3 || first.Version != wire.Version {
		t.Errorf("the first reply is %+v", first)
	}
}

func TestANewConnectionEndsTheWorkOfABrokenOne(t *testing.T) {
	requests, replies := serve(t, "exec sleep 600")
	testkit.Must(t, requests.Write(wire.Request{Key: key, ID: 1, Start: start("card", time.Hour)}), requests.Write(wire.Request{Key: key, ID: 2, Hello: true}))
	if hello, done := <-replies, <-replies; hello.ID != 2 || done.Done == nil || done.Done.Failure == "" {
		t.Errorf("got %+v and %+v", hello, done)
	}
}

func TestTheBestGIDIsARoutableOneOfThePodsOwnInterface(t *testing.T) {
	const linkLocal, ipv4 = "fe80:0000:0000:0000:0000:00ff:fe00:0010", "0000:0000:0000:0000:0000:ffff:0a01:000a"
	files := fstest.MapFS{"sys/class/net/net1/ifindex": {Data: []byte("7\n")}}
	card := device.Device{Type: device.RoCE, SysPath: "/sys/card"}
	for _, gid := range []struct {
		index, address, kind, netdev string
		best                         int
	}{
		{"0", linkLocal, "IB/RoCE v1", "eth0", 0},
		{"1", linkLocal, "RoCE v2", "eth0", 1},
		{"2", ipv4, "IB/RoCE v1", "eth0", 2},
		{"3", ipv4, "RoCE v2", "eth0", 3},
		{"4", "0000:0000:0000:0000:0000:0000:0000:0000", "RoCE v2", "net1", 3},
		{"5", linkLocal, "RoCE v2", "net1", 3},
		{"11", ipv4, "RoCE v2", "net1", 11},
	} {
		for dir, value := range map[string]string{"gids/": gid.address, "gid_attrs/types/": gid.kind, "gid_attrs/ndevs/": gid.netdev} {
			files["sys/card/ports/1/"+dir+gid.index] = &fstest.MapFile{Data: []byte(value + "\n")}
		}
		if got := chooseGID(files, card, 1); got != gid.best {
			t.Errorf("up to index %s it takes %d, want %d", gid.index, got, gid.best)
		}
	}
}
