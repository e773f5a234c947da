package linker

import (
	"bytes"
	"encoding/binary"
	"io/fs"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

const (
	cacheLimit = 16 << 20
	// Up to glibc 2.31, a table in an older format precedes this header.
	cacheMagic = "glibc-ld.so.cache1.1"
	pathLimit  = 4096
)

type cacheHeader struct {
	_       [len(cacheMagic)]byte
	Entries uint32
	_       [24]byte
}

type cacheEntry struct {
	_ uint32
	// Name and Path are offsets from the header.
	Name, Path uint32
	_          uint32
	// Capabilities is not zero for a variant that only some processors run.
	Capabilities uint64
}

// readCache returns the paths that ldconfig has recorded for each name. Like the linker, it does without a damaged cache.
func readCache(fsys fs.FS) map[string][]string {
	data, _ := hostfs.Bytes(fsys, "etc/ld.so.cache", cacheLimit)
	start := bytes.Index(data, []byte(cacheMagic))
	if start < 0 {
		return nil
	}
	data = data[start:]
	var header cacheHeader
	size, err := binary.Decode(data, binary.NativeEndian, &header)
	if err != nil || int(header.Entries) > len(data)/binary.Size(cacheEntry{}) {
		return nil
	}
	entries := make([]cacheEntry, header.Entries)
	if _, err := binary.Decode(data[size:], binary.NativeEndian, entries); err != nil {
		return nil
	}
	textAt := func(offset uint32) string {
		rest := data[min(int(offset), len(data)):]
		text, _, _ := bytes.Cut(rest[:min(len(rest), pathLimit)], []byte{0})
		return string(text)
	}
	paths := map[string][]string{}
	for _, entry := range entries {
		if name := textAt(entry.Name); entry.Capabilities == 0 {
			paths[name] = append(paths[name], textAt(entry.Path))
		}
	}
	return paths
}
