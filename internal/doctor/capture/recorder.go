package capture

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
)

// attributeLimit is the largest page size, which bounds a sysfs attribute.
const attributeLimit = 64 << 10

var guidAtEnd = regexp.MustCompile(`([0-9a-f]{4}:){3}[0-9a-f]{4}\s*$`)

// recorder is a node that notes every file that is looked at. A directory's
// other entries stay unknown, so a capture names nothing that no check needed.
type recorder struct {
	node *nodefs.FS

	mutex    sync.Mutex
	tree     Tree
	failures map[string]failure
}

// finish returns copies, since a read that hangs may yet return.
func (r *recorder) finish() (Tree, map[string]failure) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return maps.Clone(r.tree), maps.Clone(r.failures)
}

// walk records the way to a file, and the file without its content.
func (r *recorder) walk(name string, follow bool) (nodefs.Step, error) {
	steps, err := r.node.Walk(name, follow)
	r.mutex.Lock()
	for _, step := range steps {
		if _, known := r.tree[step.Name]; !known && step.Name != "." {
			r.tree[step.Name] = standIn(step)
		}
	}
	r.mutex.Unlock()
	if err != nil {
		return nodefs.Step{}, r.failed(name, err, true)
	}
	return steps[len(steps)-1], nil
}

// standIn returns what an unprivileged user can make in a file's place.
func standIn(step nodefs.Step) entry {
	mode := step.Info.Mode()
	stat, hasNumbers := step.Info.Sys().(*syscall.Stat_t)
	switch {
	case step.Target != "":
		return entry{link: insideLink(step.Name, step.Target)}
	case mode&fs.ModeCharDevice != 0 && hasNumbers:
		return entry{data: fmt.Appendf(nil, "%d:%d\n", unix.Major(stat.Rdev), unix.Minor(stat.Rdev))}
	case mode.IsDir(), !mode.IsRegular() && strings.HasPrefix(step.Name, "dev/"):
		// Under dev a regular file would be taken for a device node, so a directory stands in.
		return entry{dir: true}
	}
	return entry{}
}

// insideLink makes a target that would lead out of an unpacked capture relative.
func insideLink(name, target string) string {
	if !path.IsAbs(target) {
		if fs.ValidPath(path.Join(path.Dir(name), target)) {
			return target
		}
		target = path.Join(path.Dir(name), target)
	}
	return strings.Repeat("../", strings.Count(name, "/")) + nodefs.Name(target)
}

// failed records err unless the file is only missing, and returns it as a replay would.
func (r *recorder) failed(name string, err error, lookup bool) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		delete(r.failures, name)
		return err
	}
	f := failure{Op: "read", Message: err.Error(), Denied: errors.Is(err, fs.ErrPermission), Lookup: lookup}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		f.Op, f.Message = pathError.Op, pathError.Err.Error()
	}
	r.failures[name] = f
	return f.at(name)
}

func (r *recorder) keep(name string, e entry) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.tree[name] = e
}

func (r *recorder) Open(name string) (fs.File, error) {
	found, err := r.walk(name, true)
	if err != nil {
		return nil, err
	}
	if found.Info.IsDir() {
		return r.openDir(name, found.Name)
	}
	r.mutex.Lock()
	r.failures[name] = failure{Op: "read", Message: "it did not answer", Hung: true}
	r.mutex.Unlock()
	data, err := r.content(name, found.Name)
	if err := r.failed(name, err, false); err != nil {
		return nil, err
	}
	r.keep(found.Name, entry{data: data})
	return memoryFile{bytes.NewReader(data), found.Info}, nil
}

func (r *recorder) openDir(name, place string) (fs.File, error) {
	dir, err := r.node.Open(name)
	if err != nil {
		return nil, r.failed(name, err, false)
	}
	// Of a card's network interfaces, the names alone say something.
	if strings.HasPrefix(place, "sys/") && path.Base(place) == "net" {
		names, _ := hostfs.List(r.node, name)
		for _, netdev := range names {
			r.keep(path.Join(place, netdev), entry{dir: true})
		}
	}
	return dir, nil
}

// content returns what is kept of the file name, which lies at place.
func (r *recorder) content(name, place string) ([]byte, error) {
	if !strings.HasPrefix(place, "sys/") && !strings.HasPrefix(place, "dev/") {
		file, err := r.node.Open(name)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		return doctor.Redact(name, file)
	}
	data, err := hostfs.Bytes(r.node, name, attributeLimit)
	if path.Base(place) == "vpd" {
		// The rest is the card's serial number.
		if mark := []byte("SW_MNG"); bytes.Contains(data, mark) {
			return mark, err
		}
		return nil, err
	}
	if path.Base(place) == "node_guid" || path.Base(path.Dir(place)) == "gids" {
		// A GUID is as good as a serial number. Only whether there is one matters.
		if guid := guidAtEnd.Find(data); len(bytes.Trim(guid, "0:\r\n")) > 0 {
			data = append(data[:len(data)-len(guid)], "0000:0000:0000:0001\n"...)
		}
	}
	return data, err
}

func (r *recorder) Stat(name string) (fs.FileInfo, error) {
	found, err := r.walk(name, true)
	return found.Info, err
}

func (r *recorder) Lstat(name string) (fs.FileInfo, error) {
	found, err := r.walk(name, false)
	return found.Info, err
}

func (r *recorder) ReadLink(name string) (string, error) {
	if _, err := r.walk(name, false); err != nil {
		return "", err
	}
	return r.node.ReadLink(name)
}

func (r *recorder) Listening(name string) (bool, error) {
	found, _ := r.walk(name, true)
	live, err := r.node.Listening(name)
	if live && found.Name != "" {
		r.keep(found.Name, entry{data: []byte(nodefs.LiveSocket + "\n")})
	}
	return live, r.failed(name, err, false)
}

type memoryFile struct {
	*bytes.Reader
	info fs.FileInfo
}

func (f memoryFile) Stat() (fs.FileInfo, error) { return f.info, nil }
func (memoryFile) Close() error                 { return nil }
