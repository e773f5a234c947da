// Package atomicfile replaces files so that no reader sees half of one.
package atomicfile

import (
	"cmp"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The name ends in neither .json nor .yaml, so a runtime never loads it. It lies in
// the file's own directory: containerd 1.7 notices a spec only by a rename within that.
const scratchPrefix = ".fabricwire-"

// Write replaces the file name, with mode whatever the umask. The content may
// not survive a power cut.
func Write(name string, data []byte, mode fs.FileMode) error {
	return write(name, data, mode, false)
}

// WriteWithDir is Write, and makes the file's directory, writable by the group, if that is missing.
func WriteWithDir(name string, data []byte, mode fs.FileMode) error {
	err := Write(name, data, mode)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(filepath.Dir(name), 0o775); err == nil {
			err = Write(name, data, mode)
		}
	}
	return err
}

// WriteDurably is Write for a file that must be whole after a power cut.
func WriteDurably(name string, data []byte, mode fs.FileMode) error {
	return write(name, data, mode, true)
}

// Create writes a new file in place, which is cheaper. It is for one that nobody
// reads yet, and that is written again if a crash leaves half of it.
func Create(name string, data []byte, mode fs.FileMode) error {
	if err := create(name, data, mode, false); err != nil {
		return about(name, err)
	}
	return nil
}

// IsScratch reports whether a directory entry is a write that has not finished.
func IsScratch(name string) bool { return strings.HasPrefix(name, scratchPrefix) }

func write(name string, data []byte, mode fs.FileMode, durable bool) error {
	scratch := filepath.Join(filepath.Dir(name), scratchPrefix+strconv.FormatUint(rand.Uint64(), 36))
	if err := create(scratch, data, mode, durable); err != nil {
		return about(name, err)
	}
	if err := unix.Rename(scratch, name); err != nil {
		_ = unix.Unlink(scratch)
		return about(name, err)
	}
	return nil
}

// create makes its own system calls: package os would double their number, and a prepare writes three files.
func create(name string, data []byte, mode fs.FileMode, durable bool) error {
	fd, err := unix.Open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	err = unix.Fchmod(fd, uint32(mode.Perm()))
	for err == nil && len(data) > 0 {
		if n, failure := unix.Write(fd, data); failure == nil {
			data = data[n:]
		} else if !errors.Is(failure, unix.EINTR) {
			err = failure
		}
	}
	if err == nil && durable {
		err = unix.Fsync(fd)
	}
	if err = cmp.Or(err, unix.Close(fd)); err != nil {
		_ = unix.Unlink(name)
	}
	return err
}

// about names the user's file in place of the scratch file.
func about(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &fs.PathError{Op: "write", Path: name, Err: err}
}

// Try finds out whether files can be written in dir, and leaves nothing there.
func Try(dir string) error {
	f, err := os.CreateTemp(dir, scratchPrefix)
	if err != nil {
		return about(dir, err)
	}
	return errors.Join(f.Close(), os.Remove(f.Name()))
}
