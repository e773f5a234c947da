package node

import (
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/node/report"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// reporting is the loop and the reports of a plugin, for a test that runs in a bubble.
type reporting struct {
	*Plugin
	t *testing.T
}

func startReporting(t *testing.T, host fs.FS) reporting {
	client, p := fake.NewSimpleClientset(), &Plugin{loop: newLoop()}
	p.supporting.ctx = t.Context()
	p.env = &Env{Config: Config{Host: device.FromFS(host), Client: client}, State: p.loop.current.Load, Reporter: report.New(client.CoreV1(), "node")}
	go p.loop.run(t.Context(), &Config{})
	go p.env.Reporter.Run(t.Context())
	p.background(p.reportFaults)
	return reporting{p, t}
}

func (r reporting) scanned(host device.Snapshot) {
	r.loop.tell(func(in *inputs) { in.host, in.scans, in.plan = host, in.scans+1, defaults })
}

// expectAfter lets time pass, and compares the codes of the live reports.
func (r reporting) expectAfter(d time.Duration, want ...string) {
	r.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	events, err := r.env.Client.CoreV1().Events(report.Namespace).List(r.t.Context(), metav1.ListOptions{})
	testkit.Must(r.t, err)
	var codes []string
	for _, event := range events.Items {
		if found := report.Of(&event); found.Live(time.Now()) {
			codes = append(codes, found.Code)
		}
	}
	if slices.Sort(codes); !slices.Equal(codes, want) {
		r.t.Errorf("the reports are %q, want %q", codes, want)
	}
}

func TestVanishedDeviceIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startReporting(t, fstest.MapFS{})
		r.scanned(device.Snapshot{})
		r.expectAfter(time.Minute)
		r.scanned(device.Snapshot{Devices: []device.Device{{Name: "pci-1", PCI: device.PCI{Address: "1"}, Ports: []device.Port{{State: "ACTIVE"}}}}})
		r.scanned(device.Snapshot{})
		r.expectAfter(time.Minute, "device-lost")
	})
}

func TestInstallerThatFailsAfterThePluginStartsIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := t.TempDir()
		r := startReporting(t, os.DirFS(host))
		s := device.Snapshot{Settling: true, Skipped: []device.Skipped{{Type: device.EFA, Code: device.DriverNotBound}}}
		r.scanned(s)
		r.expectAfter(time.Minute)
		s.Settling = false
		r.scanned(s)
		r.expectAfter(time.Second, "driver-not-bound")
		logs := fstest.MapFS{"var/log/cloud-init-output.log": {Data: []byte("Error: failed to install EFA packages, exiting\n")}}
		testkit.Must(t, os.CopyFS(host, logs))
		r.expectAfter(time.Minute, "driver-not-bound", "efa-installer-failed")
	})
}

// hangingCounters blocks each read of a lost-command counter until released is closed.
type hangingCounters struct {
	fs.ReadLinkFS
	released chan struct{}
}

func (h hangingCounters) Open(name string) (fs.File, error) {
	if strings.HasSuffix(name, "/no_completion_cmds") {
		<-h.released
	}
	return h.ReadLinkFS.Open(name)
}

func TestTheDriverAndDoctorAgreeOnACardWhoseCountersHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		machine, err := simulate.Lookup("c5n.18xlarge")
		testkit.Must(t, err)
		host := hangingCounters{machine.FS(), make(chan struct{})}
		r := startReporting(t, host)
		snapshot, err := r.env.Host.Scan()
		testkit.Must(t, err)
		r.scanned(snapshot)
		r.followCounters()
		if code := r.env.State().Devices[0].Code; code != string(device.Unreadable) {
			t.Errorf("the driver finds %q", code)
		}
		r.expectAfter(time.Minute, string(device.Unreadable))
		verdict, err := doctor.Node(host, doctor.Setup{}, doctor.NodeLayers[:1])
		if err != nil || len(verdict.Findings) == 0 || verdict.Findings[0].Code != string(device.Unreadable) {
			t.Errorf("doctor finds %+v, %v", verdict.Findings, err)
		}
		close(host.released)
		r.expectAfter(time.Minute)
	})
}
