package capture

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/simulate"
)

var setup = doctor.Setup{Driver: "fabricwire.io", KubeletDir: "/var/lib/kubelet", CDIDir: "/var/run/cdi", NRISocket: "/var/run/nri/nri.sock"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func machine(name string) fstest.MapFS { return must(simulate.Lookup(name)).FS() }

// roundTrip returns what a capture of node replays as.
func roundTrip(t *testing.T, node *nodefs.FS) fs.FS {
	t.Helper()
	dir := t.TempDir()
	if err := must(Take(node, setup, "test")).Save(dir); err != nil {
		t.Fatal(err)
	}
	replayed, _, err := Replay(must(nodefs.Open(dir)))
	if err != nil {
		t.Fatal(err)
	}
	return replayed
}

func TestACaptureListsTheSameDevices(t *testing.T) {
	for _, name := range []string{"p6-b200.48xlarge", "sriov", "roce", "bond"} {
		// On disk, the nodes are real if the test may make them.
		dir := t.TempDir()
		if err := must(simulate.Lookup(name)).Write(dir); err != nil {
			t.Fatal(err)
		}
		want := must(must(device.Open(dir)).Scan())
		if got := must(device.FromFS(roundTrip(t, must(nodefs.Open(dir)))).Scan()); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v\nwant %+v", name, got, want)
		}
	}
}

func TestACaptureHoldsNoGUID(t *testing.T) {
	m := must(simulate.Lookup("sriov"))
	m.NICs[1].Ports[0].State = simulate.Down
	replayed := roundTrip(t, nodefs.New(m.FS()))
	for name, want := range map[string]string{
		m.NICs[0].SysPath() + "/ports/1/gids/0": "fe80:0000:0000:0000:0000:0000:0000:0001\n",
		m.NICs[1].SysPath() + "/node_guid":      "0000:0000:0000:0001\n",
	} {
		if got := string(must(fs.ReadFile(replayed, name))); got != want {
			t.Errorf("%s holds %q", name, got)
		}
	}
}

func TestACaptureHoldsNoSecretsAndNoWayOut(t *testing.T) {
	const secret = "hunter2"
	node := machine("p6-b200.48xlarge")
	for name, file := range node {
		if path.Base(name) == "vpd" {
			file.Data = append(file.Data, "SN"+secret...)
		}
	}
	for name, content := range map[string]string{
		"var/log/cloud-init-output.log":                     "+ export TOKEN=hunter2\nhunter2 No space left on device hunter2\nError: failed to install EFA packages, exiting hunter2\n",
		"var/log/hunter2.log":                               secret,
		"etc/containerd/config.toml":                        "# hunter2\nimports = ['/etc/shadow']\n[plugins.'io.containerd.grpc.v1.cri'.registry.configs.x.auth]\npassword = 'hunter2'\n",
		"etc/shadow":                                        "root:hunter2:1",
		"run/cdi/gpu.json":                                  `{"kind":"a.com/b","devices":[{"name":"hunter2","containerEdits":{"env":["KEY=hunter2"]}}]}`,
		"run/cdi/bad.yaml":                                  "{hunter2",
		"var/lib/kubelet/pods/hunter2":                      secret,
		"var/lib/kubelet/plugins_registry/hunter2-reg.sock": "",
	} {
		node[name] = &fstest.MapFile{Data: []byte(content)}
	}
	node["var/run"] = &fstest.MapFile{Data: []byte("/run"), Mode: fs.ModeSymlink}
	node["sys/fs/selinux/enforce"] = &fstest.MapFile{Data: []byte("../../../../../etc/shadow"), Mode: fs.ModeSymlink}

	var archive bytes.Buffer
	if err := must(Take(nodefs.New(node), setup, "test")).Archive(&archive); err != nil {
		t.Fatal(err)
	}
	plain := must(io.ReadAll(must(gzip.NewReader(&archive))))
	if i := bytes.Index(plain, []byte(secret)); i >= 0 {
		t.Errorf("the secret is in the capture: %q", plain[max(0, i-80):i+20])
	}
	for _, kept := range []string{"No space left on device", "SW_MNG", "run/cdi/gpu.json", "imports"} {
		if !bytes.Contains(plain, []byte(kept)) {
			t.Errorf("%q is not in the capture", kept)
		}
	}
	for reader := tar.NewReader(bytes.NewReader(plain)); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		target := path.Join(path.Dir(must(header, err).Name), header.Linkname)
		if header.Mode&0o004 == 0 || header.Linkname != "" && (path.IsAbs(header.Linkname) || !strings.HasPrefix(target, archiveDir+"/")) {
			t.Errorf("%s has mode %o and leads to %q", header.Name, header.Mode, header.Linkname)
		}
	}
}

// faulty is a node whose files of one name cannot be opened.
type faulty struct {
	fstest.MapFS
	base string
	open func() error
}

func (f faulty) Open(name string) (fs.File, error) {
	if path.Base(name) == f.base {
		return nil, &fs.PathError{Op: "open", Path: name, Err: f.open()}
	}
	return f.MapFS.Open(name)
}

func TestFailedReadsFailAlikeInTheReplay(t *testing.T) {
	for _, c := range []struct {
		machine, base, want string
		open                func() error
	}{
		{"p6-b200.48xlarge", "vpd", "could not check whether it manages NVLink", func() error { return syscall.EACCES }},
		{"c5n.18xlarge", "state", "input/output error", func() error { return syscall.EIO }},
		{"c5n.18xlarge", "rate", "did not answer within", func() error { time.Sleep(time.Hour); return syscall.EIO }},
	} {
		synctest.Test(t, func(t *testing.T) {
			node := nodefs.New(faulty{machine(c.machine), c.base, c.open})
			var live, replay strings.Builder
			_ = must(doctor.Node(node, setup, doctor.NodeLayers)).Print(&live)
			_ = must(doctor.Node(roundTrip(t, node), setup, doctor.NodeLayers)).Print(&replay)
			if live.String() != replay.String() || !strings.Contains(live.String(), c.want) {
				t.Errorf("want %q in both\n%s\nand\n%s", c.want, &live, &replay)
			}
			time.Sleep(2 * time.Hour) // the test's own clock, so that the hung reads end
		})
	}
}

func TestSaveOverwritesNothing(t *testing.T) {
	dir := t.TempDir()
	archive := filepath.Join(dir, "old.tar.gz")
	if err := os.WriteFile(archive, []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	tree := must(Take(nodefs.New(machine("roce")), setup, "test"))
	if tree.Save(dir) == nil || tree.Save(archive) == nil || string(must(os.ReadFile(archive))) != "old" || len(must(os.ReadDir(dir))) != 1 {
		t.Error("something was overwritten")
	}
}
