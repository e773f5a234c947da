package linker

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"runtime"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/fabricwire/fabricwire/internal/host/nodefs"
)

// sectionLimit bounds what is read of a section. NCCL's GPU code, which makes its file so large, is in none that is read.
const sectionLimit = 64 << 20

// errPassedOver is a file after which the linker goes on searching.
var errPassedOver = errors.New("is missing, unreadable or for another processor")

// machine is the processor of this program, and so of the job.
var machine = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]

// File is a shared library on disk.
type File struct {
	// Path is absolute, and has no link before its last element.
	Path string

	fsys           fs.FS
	soname         string
	needs          []string
	rpath, runPath []string
	// versions are the symbol versions that it defines, and versionNeeds those that it needs of each library.
	versions     []string
	versionNeeds map[string][]string
	text         []byte
}

// Open reads the library at a path, which if relative starts at this process's working directory.
func (im *Image) Open(name string) (*File, error) {
	if file := im.files[name]; file != nil {
		return file, nil
	}
	dir, base := path.Split(name)
	resolved, err := im.resolve(dir)
	if err != nil {
		return nil, fmt.Errorf("%s %w", name, errPassedOver)
	}
	file := &File{Path: path.Join(resolved, base), fsys: im.fsys}
	if err := file.read(file.readDynamic); err != nil {
		return nil, fmt.Errorf("%s %w", file.Path, err)
	}
	im.files[name] = file
	return file, nil
}

// resolve follows a directory's links, so that ".." means what it does to the kernel.
func (im *Image) resolve(dir string) (string, error) {
	if !path.IsAbs(dir) {
		dir = "/proc/self/cwd/" + dir
	}
	resolved := "/"
	for part := range strings.SplitAfterSeq(dir, "../") {
		below, up := strings.CutSuffix("/"+part, "/../")
		steps, err := im.fsys.Walk(nodefs.Name(resolved, below), true)
		if err != nil {
			return "", err
		}
		if resolved = path.Join("/", steps[len(steps)-1].Name); up {
			resolved = path.Dir(resolved)
		}
	}
	return resolved, nil
}

func (f *File) read(use func(*elf.File) error) error {
	opened, err := f.fsys.Open(f.Path[1:])
	if err != nil {
		return errPassedOver
	}
	defer func() { _ = opened.Close() }()
	content, isFile := opened.(io.ReaderAt)
	if !isFile {
		return errors.New("is no shared library")
	}
	parsed, err := elf.NewFile(content)
	switch {
	case err != nil:
		return fmt.Errorf("is no shared library: %w", err)
	case parsed.Class != elf.ELFCLASS64 || parsed.Machine != machine:
		return errPassedOver
	case parsed.Type != elf.ET_DYN:
		return errors.New("is no shared library")
	}
	for _, section := range parsed.Sections {
		if (section.Type == elf.SHT_STRTAB || section.Type == elf.SHT_DYNAMIC) && section.Flags&elf.SHF_ALLOC != 0 && section.Size > sectionLimit {
			return fmt.Errorf("has a table of over %d MiB", sectionLimit>>20)
		}
	}
	return use(parsed)
}

func (f *File) readDynamic(parsed *elf.File) (err error) {
	if f.needs, err = parsed.ImportedLibraries(); err != nil {
		return fmt.Errorf("is damaged: %w", err)
	}
	if names, _ := parsed.DynString(elf.DT_SONAME); len(names) > 0 {
		f.soname = names[0]
	}
	// The linker ignores the old kind of search path in a file that has the new one.
	if f.runPath = f.searchPath(parsed, elf.DT_RUNPATH); f.runPath == nil {
		f.rpath = f.searchPath(parsed, elf.DT_RPATH)
	}
	// Both calls fail for a file without versions.
	defined, _ := parsed.DynamicVersions()
	for _, version := range defined {
		f.versions = append(f.versions, version.Name)
	}
	needed, _ := parsed.DynamicVersionNeeds()
	f.versionNeeds = map[string][]string{}
	for _, library := range needed {
		for _, version := range library.Needs {
			if version.Flags&elf.VER_FLG_WEAK == 0 {
				f.versionNeeds[library.Name] = append(f.versionNeeds[library.Name], version.Dep)
			}
		}
	}
	return nil
}

func (f *File) searchPath(parsed *elf.File, tag elf.DynTag) []string {
	lists, _ := parsed.DynString(tag)
	if len(lists) == 0 {
		return nil
	}
	origin := path.Dir(f.Path)
	return strings.Split(strings.NewReplacer("${ORIGIN}", origin, "$ORIGIN", origin).Replace(lists[0]), ":")
}

// Text returns the file's constant strings and the names of its symbols, each of which ends in a zero byte.
func (f *File) Text() []byte {
	if f.text == nil {
		f.text = []byte{}
		// The file has been read once, and one that fails now has no text.
		_ = f.read(func(parsed *elf.File) error {
			for _, name := range []string{".dynstr", ".rodata"} {
				if section := parsed.Section(name); section != nil {
					data, _ := io.ReadAll(io.LimitReader(section.Open(), sectionLimit))
					f.text = append(f.text, data...)
				}
			}
			return nil
		})
	}
	return f.text
}

// Contains reports whether text is part of [File.Text].
func (f *File) Contains(text string) bool { return bytes.Contains(f.Text(), []byte(text)) }

// Strings returns the strings of [File.Text] that contain part. One may start with a few bytes of other data.
func (f *File) Strings(part string) (found []string) {
	for rest := f.Text(); ; {
		before, _, contained := bytes.Cut(rest, []byte(part))
		if !contained {
			return found
		}
		// What precedes a string may be a table, which need not end in a zero byte.
		start := len(bytes.TrimRightFunc(before, func(r rune) bool { return r != utf8.RuneError && unicode.IsPrint(r) }))
		var whole []byte
		whole, rest, _ = bytes.Cut(rest[start:], []byte{0})
		found = append(found, string(whole))
	}
}
