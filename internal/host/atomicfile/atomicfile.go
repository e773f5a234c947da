// Package atomicfile replaces files so that no reader sees half of one.
package atomicfile

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A scratch file's name ends in neither .json nor .yaml, so a runtime never loads it. It is made in the
// target's directory, because containerd 1.7 notices a spec only if it is renamed within one directory.
const scratchPrefix = ".fabricwire-"

// Write replaces the file name, with mode whatever the umask. The content may
// not survive a power cut.
func Write(name string, data []byte, mode fs.FileMode) error {
	return write(name, bytes.NewReader(data), mode, false)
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
	return write(name, bytes.NewReader(data), mode, true)
}

// Copy is Write with the content of another file.
func Copy(name, from string, mode fs.FileMode) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	return write(name, source, mode, false)
}

// Create writes a new file in place, which is cheaper. It is for one that nobody
// reads yet, and that is written again if a crash leaves half of it.
func Create(name string, data []byte, mode fs.FileMode) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return about(name, err)
	}
	if err := fill(f, bytes.NewReader(data), mode, false); err != nil {
		_ = os.Remove(name)
		return about(name, err)
	}
	return nil
}

// IsScratch reports whether a directory entry is a write that has not finished.
func IsScratch(name string) bool { return strings.HasPrefix(name, scratchPrefix) }

func write(name string, data io.Reader, mode fs.FileMode, durable bool) error {
	scratch, err := os.CreateTemp(filepath.Dir(name), scratchPrefix)
	if err != nil {
		return about(name, err)
	}
	if err = fill(scratch, data, mode, durable); err == nil {
		err = os.Rename(scratch.Name(), name)
	}
	if err != nil {
		_ = os.Remove(scratch.Name())
		return about(name, err)
	}
	return nil
}

// fill gives a new file its mode and content, and closes it.
func fill(f *os.File, data io.Reader, mode fs.FileMode, durable bool) error {
	err := f.Chmod(mode.Perm())
	if err == nil {
		_, err = io.Copy(f, data)
	}
	if err == nil && durable {
		err = f.Sync()
	}
	return cmp.Or(err, f.Close())
}

// about rewrites an error of package os to name the caller's file rather than the scratch file.
func about(name string, err error) error {
	return &fs.PathError{Op: "write", Path: name, Err: cmp.Or(errors.Unwrap(err), err)}
}

// Try finds out whether files can be written in dir, and leaves nothing there.
func Try(dir string) error {
	f, err := os.CreateTemp(dir, scratchPrefix)
	if err != nil {
		return about(dir, err)
	}
	return errors.Join(f.Close(), os.Remove(f.Name()))
}
