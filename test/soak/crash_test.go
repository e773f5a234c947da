package soak_test

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const (
	// crashDriver is a name of its own, so that the scheduler and the lab's kubelet take no interest.
	crashDriver  = "crash.fabricwire.io"
	crashMachine = "p4d.24xlarge"
)

// crashSite plays the kubelet to the real binary, in directories of its own.
type crashSite struct {
	*lab.Lab
	t      *testing.T
	dir    string
	log    *os.File
	plugin *tripwire
	conn   *grpc.ClientConn
	// The two claims have one device in common, as after a force-delete.
	claim, rival *resourcev1.ResourceClaim
	// whole is what an undisturbed prepare of claim leaves, and answer what it returns.
	whole  map[string]string
	answer []string
}

// killAtEachStep follows each kill with both things that the kubelet can do next.
func killAtEachStep(t *testing.T, l *lab.Lab) {
	s := newCrashSite(t, l)
	s.start()
	var err error
	s.answer, err = s.prepare(s.claim)
	testkit.Must(t, err)
	s.whole = s.contents()
	s.expectUnprepare()

	prepare := func() { _, _ = s.prepare(s.claim) }
	unprepare := func() { _ = s.unprepare(s.claim) }
	for _, c := range []struct {
		name                string
		before, call, after func()
	}{
		{"prepare, which is then retried", func() {}, prepare, s.expectPrepare},
		{"prepare, which is then given up", func() {}, prepare, func() {}},
		{"unprepare, which is then retried", s.expectPrepare, unprepare, func() {}},
		{"unprepare, and the claim is then prepared again", s.expectPrepare, unprepare, s.expectPrepare},
	} {
		kills, states := 0, map[string]bool{}
		for tripped := true; tripped; {
			kills++
			c.before()
			tripped = s.plugin.killDuring(kills, c.call)
			states[s.shape()] = true
			s.start()
			s.expectOneOwner()
			c.after()
			s.expectUnprepare()
			if t.Failed() {
				t.Fatalf("that was after a kill before change %d of %s", kills, c.name)
			}
		}
		t.Logf("%s: killed at %d points, which left %d different sets of files", c.name, kills, len(states))
		// Each file comes or goes at a step of its own, so fewer means that the wire has missed calls.
		if len(states) <= len(s.whole) {
			t.Errorf("%s: a claim has %d files, but the kills left only %d different sets of them", c.name, len(s.whole), len(states))
		}
	}
}

func newCrashSite(t *testing.T, l *lab.Lab) *crashSite {
	// The path of t.TempDir is too long for a socket.
	dir, err := os.MkdirTemp("/run", "crash")
	testkit.Must(t, err)
	log, err := os.Create(filepath.Join(t.TempDir(), "plugin.log"))
	testkit.Must(t, err)
	t.Cleanup(func() {
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("end of the plugin's log:\n%s", text[max(0, len(text)-3000):])
		}
		testkit.Must(t, log.Close())
	})
	machine, err := simulate.Lookup(crashMachine)
	testkit.Must(t, err)
	namespace := l.Namespace(t)
	allocated := func(name string, nics []simulate.NIC) *resourcev1.ResourceClaim {
		claim, allocation := lab.Claim(namespace, name), &resourcev1.AllocationResult{}
		for i, nic := range nics {
			request := fmt.Sprint("request-", i)
			claim.Spec.Devices.Requests = append(claim.Spec.Devices.Requests, lab.Request(request, lab.EFAClass, 1))
			allocation.Devices.Results = append(allocation.Devices.Results,
				resourcev1.DeviceRequestAllocationResult{Request: request, Driver: crashDriver, Pool: lab.NodeName, Device: cardName(nic)})
		}
		l.Create(t, claim)
		claim.Status.Allocation = allocation
		claim, err := l.Client.ResourceV1().ResourceClaims(namespace).UpdateStatus(t.Context(), claim, metav1.UpdateOptions{})
		testkit.Must(t, err)
		return claim
	}
	return &crashSite{Lab: l, t: t, dir: dir, log: log, claim: allocated("claim", machine.NICs[:2]), rival: allocated("rival", machine.NICs[1:2])}
}

func (s *crashSite) cdiDir() string    { return s.dir + "/cdi" }
func (s *crashSite) pluginDir() string { return s.dir + "/plugins/" + crashDriver }
func (s *crashSite) files() []string   { return claimFiles(s.cdiDir(), s.pluginDir()) }

func (s *crashSite) start() {
	// The plugin spares a fresh scratch file, which could be another program's. This saves the wait for its next sweep.
	for _, path := range s.files() {
		testkit.Must(s.t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
	}
	s.plugin = startTripwire(s.t, s.dir, s.log, s.Kit.Fabricwire, "node", "--simulate="+crashMachine, "--driver-name="+crashDriver,
		"--kubeconfig="+lab.Kubeconfig, "--node-name="+lab.NodeName, "--claim-status=false", "--memlock=inherit", "--nri-socket=",
		"--kubelet-dir="+s.dir, "--device-plugin-dir="+s.dir+"/device-plugins", "--cdi-dir="+s.cdiDir())
	var socket string
	s.WaitFor(s.t, "the plugin's socket", func() error {
		sockets, _ := filepath.Glob(s.pluginDir() + "/*.sock")
		if len(sockets) != 1 {
			return fmt.Errorf("there are %q", sockets)
		}
		socket = sockets[0]
		conn, err := net.Dial("unix", socket)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	conn, err := grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	testkit.Must(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	s.conn = conn
}

func reference(claim *resourcev1.ResourceClaim) []*drapb.Claim {
	return []*drapb.Claim{{Namespace: claim.Namespace, Name: claim.Name, Uid: string(claim.UID)}}
}

// prepare returns the CDI names that the kubelet would pass on.
func (s *crashSite) prepare(claim *resourcev1.ResourceClaim) (names []string, err error) {
	response, err := drapb.NewDRAPluginClient(s.conn).NodePrepareResources(s.t.Context(), &drapb.NodePrepareResourcesRequest{Claims: reference(claim)})
	result := response.GetClaims()[string(claim.UID)]
	if result.GetError() != "" {
		return nil, errors.New(result.GetError())
	}
	for _, d := range result.GetDevices() {
		names = append(names, d.GetCdiDeviceIds()...)
	}
	return names, err
}

func (s *crashSite) unprepare(claim *resourcev1.ResourceClaim) error {
	response, err := drapb.NewDRAPluginClient(s.conn).NodeUnprepareResources(s.t.Context(), &drapb.NodeUnprepareResourcesRequest{Claims: reference(claim)})
	if text := response.GetClaims()[string(claim.UID)].GetError(); text != "" {
		return errors.New(text)
	}
	return err
}

// contents maps the files of claims to what is in them. It leaves out scratch files, which nothing reads.
func (s *crashSite) contents() map[string]string {
	all := map[string]string{}
	for _, path := range s.files() {
		if data, err := os.ReadFile(path); err == nil && !strings.HasPrefix(filepath.Base(path), ".") {
			all[path] = string(data)
		}
	}
	return all
}

func (s *crashSite) shape() string { return fmt.Sprint(slices.Sorted(maps.Keys(s.contents()))) }

// expectOneOwner has the rival ask for the common device. Whether or not it gets it, just one claim's specs grant it.
func (s *crashSite) expectOneOwner() {
	_, refusal := s.prepare(s.rival)
	if refusal != nil && !strings.Contains(refusal.Error(), "still holds") {
		s.t.Errorf("the rival is refused for no conflict: %v", refusal)
	}
	var granting []string
	for path, content := range s.contents() {
		if filepath.Dir(path) == s.cdiDir() && strings.Contains(content, `"/dev/infiniband/uverbs1"`) {
			granting = append(granting, path)
		}
	}
	if len(granting) != 1 {
		s.t.Errorf("the common device is granted by %q, and the rival was told: %v", granting, refusal)
	}
	testkit.Must(s.t, s.unprepare(s.rival))
}

func (s *crashSite) expectPrepare() {
	if names, err := s.prepare(s.claim); err != nil || !slices.Equal(names, s.answer) {
		s.t.Errorf("prepare returns %q and %v, want %q", names, err, s.answer)
	}
	if got := s.contents(); !maps.Equal(got, s.whole) {
		s.t.Errorf("prepare leaves\n%v\nwant\n%v", got, s.whole)
	}
	if _, err := s.prepare(s.rival); err == nil {
		s.t.Error("the rival gets a device of a prepared claim")
	}
}

func (s *crashSite) expectUnprepare() {
	if err := s.unprepare(s.claim); err != nil {
		s.t.Errorf("unprepare: %v", err)
	}
	if err := eventually(s.t.Context(), func() error { return checkTidy(s.files(), "") }); err != nil {
		s.t.Errorf("files of an unprepared claim: %v", err)
	}
}
