package access

import (
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const override = 1 << unix.CAP_DAC_OVERRIDE

type capabilities struct {
	header unix.CapUserHeader
	sets   [2]unix.CapUserData
}

func current() (*capabilities, error) {
	c := &capabilities{header: unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}}
	return c, unix.Capget(&c.header, &c.sets[0])
}

func hasOverride() bool {
	c, err := current()
	return err == nil && c.sets[0].Effective&override != 0
}

// Raise makes CAP_DAC_OVERRIDE effective if it is permitted. The image's binary
// carries it as permitted only, since with the effective bit the kernel would
// refuse to start it in a container that drops every capability.
func Raise() error {
	c, err := current()
	if err != nil {
		return fmt.Errorf("read capabilities: %w", err)
	}
	if c.sets[0].Permitted&^c.sets[0].Effective&override == 0 {
		return nil
	}
	c.sets[0].Effective |= override
	// Capabilities belong to threads.
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&c.header)), uintptr(unsafe.Pointer(&c.sets[0])), 0)
	if errno != 0 {
		return fmt.Errorf("raise CAP_DAC_OVERRIDE (the binary must be built with CGO_ENABLED=0): %w", errno)
	}
	return nil
}
