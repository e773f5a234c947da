package dist_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/internal/verify/wire"
	"github.com/fabricwire/fabricwire/test/lab"
)

// TestVerifyImage builds the Dockerfile's target verify, and runs it on simulated cards, which cannot be opened.
// The lab has no network, so the base image and the mirror are made of Debian's packages, downloaded beforehand.
func TestVerifyImage(t *testing.T) {
	if !lab.Full() {
		t.Skip("run it with FULL=1")
	}
	prepare := func(ctx context.Context) (lab.Kit, error) {
		kit, err := lab.PrepareWithoutCluster(ctx)
		if err == nil {
			testkit.Must(t, lab.Debian(ctx, "buildah", "mmdebstrap", "dpkg-dev", "iproute2"))
			kit.HostDirs = []string{downloadPackages(t, kit.Repository)}
		}
		return kit, err
	}
	lab.Enter(t, prepare, func(t *testing.T, kit lab.Kit) {
		// The lab is the isolation.
		t.Setenv("BUILDAH_ISOLATION", "chroot")
		t.Setenv("STORAGE_DRIVER", "overlay")
		sh(t, "/", "ip link set lo up")
		mirror := httptest.NewServer(http.FileServer(http.Dir(kit.HostDirs[0])))
		defer mirror.Close()
		sh(t, t.TempDir(), `mmdebstrap --variant=apt --skip=check/empty '' base.tar "deb [trusted=yes] $2 ./"
			base=$(buildah from scratch)
			buildah add "$base" base.tar /
			buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
			buildah commit --rm "$base" localhost/debian:lab
			buildah build --pull-never --target verify --build-arg DEBIAN=localhost/debian:lab --tag localhost/verify:lab "$1"
			buildah from --name verify localhost/verify:lab`, kit.Repository, mirror.URL)

		if user := sh(t, "/", "buildah run verify id -u"); user != "65532\n" {
			t.Errorf("the image's user is %s", user)
		}
		for _, name := range []string{"p4d.24xlarge", "infiniband"} {
			t.Run(name, func(t *testing.T) { useVerifyImage(t, kit, name) })
		}
	})
}

// downloadPackages returns a flat repository with a minimal Debian, and all that the Dockerfile's target installs.
func downloadPackages(t *testing.T, repository string) string {
	packages := regexp.MustCompile(`(?s)AS verify\n.*?--no-install-recommends ([^\\]+)`).FindStringSubmatch(read(t, repository+"/Dockerfile"))[1]
	dir, err := lab.Cached(fmt.Sprintf("verify-packages-%.6x", sha256.Sum256([]byte(packages))), func(dir string) error {
		_, err := try(t, "/", `mkdir -p "$1/partial"; cd "$1"
			apt-get install --download-only --yes --no-install-recommends -o Debug::NoLocking=1 \
				-o Dir::State::status=/dev/null -o Dir::Cache::archives="$1" '?essential' apt $2
			dpkg-scanpackages . > Packages`, dir, packages)
		return err
	})
	testkit.Must(t, err)
	return dir
}

func useVerifyImage(t *testing.T, kit lab.Kit, name string) {
	hardware, err := simulate.Lookup(name)
	testkit.Must(t, err)
	root := lab.HardwareRoot + "/" + name
	testkit.Must(t, hardware.Write(root))
	card := hardware.NICs[0]
	// libibverbs lists a card only once it has loaded a provider that matches this.
	alias := fmt.Sprintf("pci:v%08Xd%08Xsv00000000sd00000000bc02sc00i00\n", card.Vendor, card.Device)
	testkit.Must(t, os.WriteFile(root+"/sys/bus/pci/devices/"+card.Address+"/modalias", []byte(alias), 0o644))
	// buildah gives a container the /sys and /dev of the lab.
	for _, dir := range []string{"/sys/class", "/sys/bus", "/sys/devices", "/dev/infiniband"} {
		testkit.Must(t, os.MkdirAll(dir, 0o755), unix.Mount(root+dir, dir, "", unix.MS_BIND, ""))
		t.Cleanup(func() { testkit.Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	}
	inImage := func(command ...string) *exec.Cmd {
		return exec.CommandContext(t.Context(), "buildah", append([]string{"run", "--volume", kit.Fabricwire + ":/fabricwire:ro", "verify"}, command...)...)
	}

	// Each program must get as far as opening the card. fi_pingpong meets its partner first, and exits 111 until that listens.
	scripts := map[string]string{`export FI_LOG_LEVEL=warn; fi_pingpong -p efa -e rdm &
		until fi_pingpong -p efa -e rdm 127.0.0.1; [ $? != 111 ]; do sleep 0.1; done; wait`: "efa_device_construct"}
	if name == "infiniband" {
		scripts = map[string]string{}
		for _, program := range []string{"ibv_rc_pingpong", "ib_write_bw", "ib_write_lat"} {
			scripts[program+" -d "+card.IBName] = "Couldn't get context"
		}
	}
	for script, want := range scripts {
		out, _ := inImage("timeout", "2m", "sh", "-c", script).CombinedOutput() // no driver is behind the card
		contains(t, string(out), want)
	}

	inventory := takeInventory(t, inImage("/fabricwire", "verify-agent", "--key-digest="+wire.Digest("key"), "--ignore=node-not-openable,memlock-low"))
	lacking := func(c wire.Card) bool { return !c.Granted || len(c.Lacks) > 0 }
	if len(inventory.Cards) != len(hardware.NICs) || slices.ContainsFunc(inventory.Cards, lacking) || len(inventory.Findings) > 0 {
		t.Errorf("the agent finds %+v", inventory)
	}
}

// takeInventory asks an agent what verify asks each pod first.
func takeInventory(t *testing.T, agent *exec.Cmd) (inventory *wire.Inventory) {
	requests, err := agent.StdinPipe()
	testkit.Must(t, err)
	replies, err := agent.StdoutPipe()
	agent.Stderr = t.Output()
	testkit.Must(t, err, agent.Start(), wire.NewWriter[wire.Request](requests).Write(wire.Request{Key: "key", Describe: true}))
	testkit.Must(t, wire.Read(replies, func(reply wire.Reply) {
		inventory = reply.Inventory
		testkit.Must(t, requests.Close())
	}), agent.Wait())
	return inventory
}
