package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"
)

const entrypoint = "/usr/local/bin/fabricwire"

const (
	// capabilityRecord is the key under which a tar file keeps the security.capability attribute.
	capabilityRecord = "SCHILY.xattr.security.capability"
	// permitDACOverride is the attribute that `setcap cap_dac_override+p` writes:
	// revision 2 without the effective flag, then the permitted and inheritable sets, low words first.
	permitDACOverride = "\x00\x00\x00\x02" + "\x02\x00\x00\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00"
)

// index returns the image for all architectures. test/dist checks that it is what the Dockerfile builds.
func (r release) index() (v1.ImageIndex, error) {
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, arch := range r.architectures {
		image, err := r.image(arch)
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
		})
	}
	return index, nil
}

func (r release) image(arch string) (v1.Image, error) {
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: arch, Created: v1.Time{Time: r.date}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User: "65532:0", Entrypoint: []string{entrypoint}, Env: []string{"PATH=/usr/local/bin"},
			Labels: map[string]string{
				"org.opencontainers.image.title":       "fabricwire",
				"org.opencontainers.image.description": description,
				"org.opencontainers.image.licenses":    licence,
				"org.opencontainers.image.version":     r.stamp,
			},
		},
	})
	if err != nil {
		return nil, err
	}
	layer, err := r.layer(arch)
	if err != nil {
		return nil, err
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: r.date}, CreatedBy: "make dist"}})
}

func (r release) layer(arch string) (v1.Layer, error) {
	// Given a plain tar file, the library would compress it anew for each digest and each copy.
	var compressed bytes.Buffer
	zipper := gzip.NewWriter(&compressed)
	err := r.writeTar(zipper, []entry{
		{name: "licenses/"},
		{name: "licenses/LICENSE", source: "LICENSE"},
		{name: "licenses/THIRD-PARTY-NOTICES", source: noticesFile},
		{name: "usr/"},
		{name: "usr/local/"},
		{name: "usr/local/bin/"},
		{name: entrypoint[1:], source: binary(arch), program: true},
	})
	if err := errors.Join(err, zipper.Close()); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(compressed.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
}

// writeImage writes an OCI image layout as a tar file.
func (r release) writeImage(file string) error {
	index, err := r.index()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "fabricwire-image")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	if err := path.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": r.version})); err != nil {
		return err
	}
	var entries []entry
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
		case d.IsDir():
			entries = append(entries, entry{name: name + "/"})
		default:
			entries = append(entries, entry{name: name, source: dir + "/" + name})
		}
		return err
	})
	if err != nil {
		return err
	}
	archive, err := os.Create(file)
	if err != nil {
		return err
	}
	return errors.Join(r.writeTar(archive, entries), archive.Close())
}

// entry is a directory if its name ends in a slash, and otherwise a copy of the file source.
type entry struct {
	name, source string
	// program makes it executable, with the driver's file capability.
	program bool
}

// writeTar takes nothing from the sources but their content: owners, modes and times differ between checkouts.
func (r release) writeTar(to io.Writer, entries []entry) error {
	w := tar.NewWriter(to)
	for _, e := range entries {
		header := &tar.Header{Name: e.name, Typeflag: tar.TypeDir, Mode: 0o755, ModTime: r.date}
		var content []byte
		if !strings.HasSuffix(e.name, "/") {
			var err error
			if content, err = os.ReadFile(e.source); err != nil {
				return err
			}
			header.Typeflag, header.Mode, header.Size = tar.TypeReg, 0o644, int64(len(content))
		}
		if e.program {
			header.Mode, header.PAXRecords = 0o755, map[string]string{capabilityRecord: permitDACOverride}
		}
		if err := w.WriteHeader(header); err != nil {
			return err
		}
		if _, err := w.Write(content); err != nil {
			return err
		}
	}
	return w.Close()
}
