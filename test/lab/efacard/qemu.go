package efacard

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"

	"golang.org/x/sys/unix"
)

// ramBytes all lie below the PCI hole of QEMU's q35, so that an offset in the RAM's file is a physical address.
const ramBytes = 2 << 30

// Attach adds cards, and 2 GiB of RAM that they share, to a QEMU command for a q35 machine. It has not started yet,
// and sets no memory size of its own. Each card is under a PCIe root of its own.
func (f *Fabric) Attach(qemu *exec.Cmd, cards int) (*Guest, error) {
	file, ram, err := sharedMemory()
	if err != nil {
		return nil, fmt.Errorf("make the guest's memory: %w", err)
	}
	g := f.addGuest(ram, cards)
	qemu.Args = append(qemu.Args, "-m", fmt.Sprint(ramBytes, "B"), "-machine", "memory-backend=ram", "-object",
		fmt.Sprintf("memory-backend-file,id=ram,size=%d,share=on,mem-path=/proc/self/fd/%d", ramBytes, g.pass(qemu, file)))

	// The proxy device signals interrupts only through KVM. The test protocol can write to the APIC under emulation too.
	fd, err := g.connect(qemu, g.deliverInterrupts)
	if err != nil {
		g.Close()
		return nil, err
	}
	qemu.Args = append(qemu.Args, "-chardev", fmt.Sprint("socket,id=qtest,fd=", fd), "-qtest", "chardev:qtest", "-qtest-log", "none")

	// The guest finds the last root first, and numbers its devices in that order.
	for _, c := range slices.Backward(g.Cards) {
		fd, err := g.connect(qemu, c.serve)
		if err != nil {
			g.Close()
			return nil, err
		}
		qemu.Args = append(qemu.Args,
			"-device", fmt.Sprintf("pxb-pcie,id=root%d,bus=pcie.0,bus_nr=%d", c.slot, c.rootBus()),
			"-device", fmt.Sprintf("pcie-root-port,id=port%d,bus=root%[1]d,chassis=%d", c.slot, c.slot+1),
			"-device", fmt.Sprintf("x-pci-proxy-dev,id=efa%d,bus=port%[1]d,fd=%d", c.slot, fd))
	}
	return g, nil
}

func sharedMemory() (*os.File, memory, error) {
	fd, err := unix.MemfdCreate("guest", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, nil, err
	}
	file := os.NewFile(uintptr(fd), "guest")
	var ram memory
	if err = file.Truncate(ramBytes); err == nil {
		ram, err = unix.Mmap(fd, 0, ramBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		_ = file.Close()
	}
	return file, ram, err
}

// pass lets QEMU inherit a file, and returns its number there.
func (g *Guest) pass(qemu *exec.Cmd, file *os.File) int {
	g.files = append(g.files, file)
	qemu.ExtraFiles = append(qemu.ExtraFiles, file)
	return 2 + len(qemu.ExtraFiles)
}

// connect serves one end of a new socket pair, and passes the other to QEMU.
func (g *Guest) connect(qemu *exec.Cmd, serve func(io.ReadWriter)) (int, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("connect a card to QEMU: %w", err)
	}
	ours := os.NewFile(uintptr(fds[0]), "card")
	g.workers.Go(func() {
		defer ours.Close()
		serve(ours)
	})
	return g.pass(qemu, os.NewFile(uintptr(fds[1]), "qemu")), nil
}

func (g *Guest) deliverInterrupts(qtest io.ReadWriter) {
	replies := bufio.NewScanner(qtest)
	for {
		messages, open := g.awaitInterrupts()
		if !open {
			return
		}
		for _, message := range messages {
			if _, err := fmt.Fprintf(qtest, "writel %#x %#x\n", message.address, message.data); err != nil || !replies.Scan() {
				return
			}
		}
	}
}

// Commands of the link to QEMU's x-pci-proxy-dev.
const (
	linkSyncMemory = iota
	linkReturn
	linkConfigWrite
	linkConfigRead
	linkBARWrite
	linkBARRead
	linkSetIRQFD
	linkReset
)

// serve answers the card's proxy device until the link ends. A plain read discards the descriptors that come with some messages.
func (c *Card) serve(link io.ReadWriter) {
	messages := bufio.NewReader(link)
	for header := make(record, 16); ; {
		if _, err := io.ReadFull(messages, header); err != nil {
			return
		}
		command, body := header.u32(0), make(record, header.u64(8))
		if _, err := io.ReadFull(messages, body); err != nil {
			return
		}
		if command == linkSyncMemory || command == linkSetIRQFD {
			continue // These two take no reply.
		}
		if _, err := link.Write(pack(uint64(linkReturn), uint64(8), c.access(command, body))); err != nil {
			return
		}
	}
}

func (c *Card) access(command uint32, body record) (result uint64) {
	c.fabric.mu.Lock()
	defer c.fabric.mu.Unlock()
	switch command {
	case linkConfigWrite:
		c.pci.writeConfig(int(body.u32(0)), int(body.u32(8)), body.u32(4))
	case linkConfigRead:
		return c.pci.readConfig(int(body.u32(0)), int(body.u32(8)))
	case linkBARWrite:
		c.pci.writeMemory(body.u64(0), body[8:][:body.u32(16)])
	case linkBARRead:
		return c.pci.readMemory(body.u64(0), int(body.u32(16)))
	case linkReset:
		c.pci = newFunction(c)
		c.reset()
	}
	return 0
}
