// Package atomicfile replaces files so that no reader sees half of one.
package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// The name ends in neither .json nor .yaml, so a runtime never loads it. It lies in
// the file's own directory: containerd 1.7 notices a spec only by a rename within that.
const scratchPrefix = ".fabricwire-"

// Write replaces the file name, with mode whatever the umask. The content may
// not survive a power cut.
func Write(name string, data []byte, mode fs.FileMode) error {
	return write(name, data, mode, false)
}

// WriteDurably is Write for a file that must be whole after a power cut.
func WriteDurably(name string, data []byte, mode fs.FileMode) error {
	return write(name, data, mode, true)
}

// IsScratch reports whether a directory entry is a write that has not finished.
func IsScratch(name string) bool { return strings.HasPrefix(name, scratchPrefix) }

func write(name string, data []byte, mode fs.FileMode, durable bool) error {
	f, err := os.CreateTemp(filepath.Dir(name), scratchPrefix)
	if err != nil {
		return about(name, err)
	}
	_, err = f.Write(data)
	if err == nil {
		err = f.Chmod(mode)
	}
	if err == nil && durable {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), name)
	}
	if err != nil {
		_ = os.Remove(f.Name())
		return about(name, err)
	}
	return nil
}

// about names the user's file in place of the scratch file.
func about(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	} else if linkErr, ok := errors.AsType[*os.LinkError](err); ok {
		err = linkErr.Err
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
