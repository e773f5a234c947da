package vm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/efacard"
)

// disk is the system from which all of a lab's guests boot. Files can be added to root until start.
type disk struct {
	dir, kernel string
	root        *tree
	guests      link
}

func newDisk(t lab.T, kit lab.Kit, guests link) *disk {
	t.Helper()
	// Only the lab's namespaces keep the guests' links and routes off the host.
	if _, inside := lab.Inside(); !inside {
		t.Fatalf("a guest can be started only inside a lab")
	}
	dir := filepath.Join(os.TempDir(), "vm")
	d := &disk{dir: dir, kernel: filepath.Join(kit.Repository, kernelLink), root: &tree{dir: filepath.Join(dir, "root")}, guests: guests}
	installSystem(t.Context(), d.root, d.kernel)
	installCheckout(d.root, kit)
	for link := range guests {
		d.root.write(link.ownFiles()+"/etc/lab/addresses", fmt.Sprintf("HOST=%s\nGUEST=%s\n", link.host(), link.guest()), 0o644)
	}
	return d
}

func (d *disk) image() string { return filepath.Join(d.dir, "disk") }

// start boots the guests, each with that many cards on one fabric, and waits for their shells.
func (d *disk) start(t lab.T, cards int) (machines []*Machine) {
	t.Helper()
	testkit.Must(t, d.root.err)
	_, err := run(t.Context(), "", "mke2fs", "-q", "-t", "ext4", "-O", "^metadata_csum", "-E", "nodiscard,lazy_journal_init=1",
		"-d", d.root.dir, d.image(), "4G")
	testkit.Must(t, errors.Join(err, os.RemoveAll(d.root.dir)))
	fabric := new(efacard.Fabric)
	for link := range d.guests {
		machines = append(machines, d.boot(t, link, fabric, cards))
	}
	for _, m := range machines {
		testkit.Must(t, m.awaitBoot(t.Context(), ""))
	}
	return machines
}
