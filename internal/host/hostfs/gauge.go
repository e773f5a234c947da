package hostfs

import (
	"bytes"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Gauge is a short attribute that is kept open, because looking it up costs far more than reading it.
// An open attribute holds up neither the removal of its device nor the unloading of its driver.
//
// The zero value is closed. It is not safe for concurrent use.
type Gauge struct {
	file *os.File
	fd   int
	// copied is true outside sysfs, where a removed file can still be read. Sysfs fails such a read.
	copied bool
}

// Open leaves the gauge closed unless name is a file on disk.
func (g *Gauge) Open(fsys fs.FS, name string) {
	g.Close()
	opened, err := fsys.Open(name)
	if err != nil {
		return
	}
	if g.file, _ = opened.(*os.File); g.file == nil {
		_ = opened.Close()
		return
	}
	var stat unix.Statfs_t
	g.fd = int(g.file.Fd())
	g.copied = unix.Fstatfs(g.fd, &stat) != nil || stat.Type != unix.SYSFS_MAGIC
}

// Read returns the current value, or false if the attribute must be looked up again.
func (g *Gauge) Read() (uint64, bool) {
	text, _ := g.Text()
	value, err := strconv.ParseUint(text, 10, 64)
	return value, err == nil
}

// Text is Read for an attribute that is no number.
func (g *Gauge) Text() (string, bool) {
	if g.file == nil {
		return "", false
	}
	var text [32]byte
	var stat unix.Stat_t
	n, err := unix.Pread(g.fd, text[:], 0)
	if err != nil || g.copied && (unix.Fstat(g.fd, &stat) != nil || stat.Nlink == 0) {
		g.Close()
		return "", false
	}
	return string(bytes.TrimSpace(text[:n])), true
}

// Close may be called on a closed gauge.
func (g *Gauge) Close() {
	if g.file != nil {
		_ = g.file.Close()
		g.file = nil
	}
}
