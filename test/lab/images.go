package lab

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab/filecap"
)

// The images that every lab has.
const (
	// WorkloadImage has busybox and the probe, which is its entry point.
	WorkloadImage = "lab.invalid/workload:lab"
	// DriverImage is laid out as the Dockerfile lays it out.
	DriverImage = driverRepository + ":" + driverTag

	driverRepository = "lab.invalid/fabricwire"
	driverTag        = "lab"
	sandboxImage     = "lab.invalid/sandbox:lab"
)

// Image is a container image of one layer.
type Image struct {
	// Names are full references, with registry and tag.
	Names      []string
	User       string
	Entrypoint []string
	// Files maps absolute paths in the image to their content.
	Files map[string]File
}

// File is a copy of Source, a file on the node, or else a symbolic link to Link.
type File struct {
	Source, Link string
	// Capability is the raw security.capability attribute.
	Capability string
}

// Driver returns the driver's image.
func (k Kit) Driver() Image { return driverImage(driverTag, k.Fabricwire) }

func driverImage(tag, binary string) Image {
	return Image{
		Names: []string{driverRepository + ":" + tag}, User: "65532:0", Entrypoint: []string{"/usr/local/bin/fabricwire"},
		Files: map[string]File{"/usr/local/bin/fabricwire": {Source: binary, Capability: filecap.PermitDACOverride}},
	}
}

// Workload returns the image that test pods run.
func (l *Lab) Workload(t T) Image {
	t.Helper()
	files := map[string]File{"/probe": {Source: l.Kit.Probe}, "/bin/busybox": {Source: l.Kit.Busybox}}
	for applet := range strings.FieldsSeq(l.Command(t, l.Kit.Busybox, "--list")) {
		if applet != "busybox" {
			files["/bin/"+applet] = File{Link: "busybox"}
		}
	}
	return Image{Names: []string{WorkloadImage, sandboxImage}, User: "1234:1234", Entrypoint: []string{"/probe"}, Files: files}
}

// LoadExampleImage stands the node's busybox in for the image that deploy/examples names.
func (l *Lab) LoadExampleImage(t T) {
	t.Helper()
	l.LoadImage(t, Image{Names: []string{"docker.io/library/busybox:1.37"}, Files: l.Workload(t).Files})
}

func (n *Node) loadStandardImages(t T) {
	t.Helper()
	if !strings.Contains(n.Command(t, "ctr", "--namespace=k8s.io", "images", "list", "--quiet"), DriverImage) {
		n.LoadImage(t, n.lab.Workload(t))
		n.LoadImage(t, n.lab.Kit.Driver())
	}
}

// LoadImage gives an image to every node, and to those that are added later.
func (l *Lab) LoadImage(t T, image Image) {
	t.Helper()
	l.mu.Lock()
	l.images = append(l.images, image)
	l.mu.Unlock()
	for _, n := range l.Nodes() {
		n.LoadImage(t, image)
	}
}

// LoadImage puts an image into the node's containerd.
func (n *Node) LoadImage(t T, image Image) {
	t.Helper()
	archive, err := image.Archive()
	testkit.Must(t, err)
	args := []string{"ctr", "--namespace=k8s.io", "images", "import"}
	if n.lab.Options.Containerd != "1.7" {
		args = append(args, "--local")
	}
	_, err = n.Try(t, string(archive), append(args, "-")...)
	testkit.Must(t, err)
}

// Archive returns the image in the format of `docker save`.
func (i Image) Archive() ([]byte, error) {
	layer, err := i.layer()
	if err != nil {
		return nil, err
	}
	names, err := json.Marshal(i.Names)
	if err != nil {
		return nil, err
	}
	process, err := json.Marshal(struct {
		User            string
		Entrypoint, Env []string
	}{i.User, i.Entrypoint, []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"}})
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for name, content := range map[string][]byte{
		"manifest.json": fmt.Appendf(nil, `[{"Config":"config.json","RepoTags":%s,"Layers":["layer.tar"]}]`, names),
		"config.json": fmt.Appendf(nil, `{"architecture":%q,"os":"linux","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`,
			runtime.GOARCH, process, sha256.Sum256(layer)),
		"layer.tar": layer,
	} {
		if err := addToTar(w, &tar.Header{Name: name, Mode: 0o644}, content); err != nil {
			return nil, err
		}
	}
	err = w.Close()
	return archive.Bytes(), err
}

func (i Image) layer() ([]byte, error) {
	headers := map[string]*tar.Header{}
	for name, file := range i.Files {
		for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
			headers[dir] = &tar.Header{Typeflag: tar.TypeDir}
		}
		headers[name] = &tar.Header{Typeflag: tar.TypeReg}
		if file.Link != "" {
			headers[name] = &tar.Header{Typeflag: tar.TypeSymlink, Linkname: file.Link}
		}
		if file.Capability != "" {
			headers[name].PAXRecords = map[string]string{filecap.PAXRecord: file.Capability}
		}
	}
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		header := headers[name]
		header.Name, header.Mode = name[1:], 0o755
		var content []byte
		if header.Typeflag == tar.TypeReg {
			var err error
			if content, err = os.ReadFile(i.Files[name].Source); err != nil {
				return nil, err
			}
		}
		if err := addToTar(w, header, content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return layer.Bytes(), err
}

func addToTar(w *tar.Writer, header *tar.Header, content []byte) error {
	header.Size = int64(len(content))
	if err := w.WriteHeader(header); err != nil {
		return err
	}
	_, err := w.Write(content)
	return err
}
