package check

import (
	"cmp"
	"io/fs"
	"iter"
	"path"
	"regexp"
	"strings"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/settings"
)

// fileSetting is a variable that a library takes from a file of its own, unless the environment has it.
// To NCCL and Open MPI, a carriage return at the end of the line is part of the value.
type fileSetting struct{ value, file string }

// fix is for a value that does harm. The usual one is wrong where the way that the line was written is the cause.
func (s fileSetting) fix(usual string) string {
	switch {
	case strings.HasSuffix(s.value, "\r"):
		return "Save " + s.file + " with Unix line ends: the carriage return counts as part of the value."
	case strings.Trim(s.value, " \t\"'") != s.value:
		return "Remove the spaces or quotes round the value in " + s.file + ": they count as part of it."
	}
	return usual
}

func readConfig(fsys fs.FS, file string) string {
	content, _ := hostfs.Bytes(fsys, nodefs.Name(file), configLimit)
	return string(content)
}

// readNCCLConf returns the variables that NCCL takes from its files. The first value that it reads stands.
// It puts them in its process's environment before it loads a plugin, so libfabric's count too.
func readNCCLConf(fsys fs.FS, getenv func(string) string) map[string]fileSetting {
	values := map[string]fileSetting{}
	own := getenv("NCCL_CONF_FILE")
	if home := accountHome(fsys); own == "" && home != "" {
		own = path.Join(home, ".nccl.conf")
	}
	for _, file := range []string{own, "/etc/nccl.conf"} {
		for line := range strings.SplitSeq(readConfig(fsys, file), "\n") {
			name, value, isSetting := strings.Cut(line, "=")
			if _, seen := values[name]; isSetting && !seen && (forNCCL(name) || strings.HasPrefix(name, "FI_")) {
				values[name] = fileSetting{value, file}
			}
		}
	}
	return values
}

func forNCCL(name string) bool { return strings.HasPrefix(name, "NCCL_") }

// accountHome returns the home directory that /etc/passwd gives the process's user, if it has one. NCCL ignores $HOME.
func accountHome(fsys fs.FS) string {
	_, rest, _ := strings.Cut(hostfs.Optional(fsys, "proc/self/status"), "\nUid:\t")
	uid, _, _ := strings.Cut(rest, "\t")
	for line := range strings.SplitSeq(readConfig(fsys, "/etc/passwd"), "\n") {
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) > 5 && fields[2] == uid && !strings.HasPrefix(fields[0], "#") {
			return fields[5]
		}
	}
	return ""
}

// readMCAParams returns, as variables, the parameters in the files of the mpirun on the path. The last value stands.
func readMCAParams(fsys fs.FS, getenv func(string) string) map[string]fileSetting {
	values := map[string]fileSetting{}
	for dir := range strings.SplitSeq(getenv("PATH"), ":") {
		if _, err := fs.Lstat(fsys, nodefs.Name(dir, "mpirun")); err != nil {
			continue
		}
		etc := path.Join(cmp.Or(getenv("OPAL_PREFIX"), path.Dir(path.Clean(dir))), "etc")
		if etc == "/etc" || etc == "/usr/etc" {
			etc = "/etc/openmpi"
		}
		for _, file := range []string{etc + "/openmpi-mca-params.conf", getenv("HOME") + "/.openmpi/mca-params.conf"} {
			for name, value := range mcaParams(readConfig(fsys, file)) {
				values[settings.MCAPrefix+name] = fileSetting{value, file}
			}
		}
		break
	}
	return values
}

// mcaLine matches a comment in C's style, "NAME = VALUE" or "--mca NAME VALUE". Open MPI skips a byte order mark.
var mcaLine = regexp.MustCompile(`(?m)^\x{feff}?[ \t]*(?:/\*(?s:.*?)(?:\*/|\z)|(\w+)[ \t]*=(.*)|--?mca[ \t]+(\w+)[ \t]+(\S+))`)

func mcaParams(content string) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for _, match := range mcaLine.FindAllStringSubmatch(content, -1) {
			if name := match[1] + match[3]; name != "" && !yield(name, strings.Trim(match[2]+match[4], " \t")) {
				return
			}
		}
	}
}
