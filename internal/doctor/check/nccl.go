package check

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/instancetype"
	"github.com/fabricwire/fabricwire/internal/host/linker"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

const (
	ncclName      = "libnccl.so.2"
	defaultPlugin = "libnccl-net.so"

	// The minor releases of NCCL 2 from which NCCL_NET_PLUGIN may be a suffix, a name or path, and a list.
	ncclTakesSuffix, ncclTakesPath, ncclTakesList = 11, 21, 27
)

var (
	ncclVersion = regexp.MustCompile(`NCCL version 2\.(\d+)\.`)
	// netInterface matches the symbol of one version of the interface between NCCL and its plugin.
	netInterface = regexp.MustCompile(`ncclNetPlugin_v\d+`)

	// pluginDirs are where AWS's packages and instructions put aws-ofi-nccl.
	pluginDirs = []string{"/opt/amazon/*/lib*", "/opt/amazon/*/lib/*-linux-*", "/opt/aws-ofi-nccl/lib*", "/opt/aws-ofi-nccl/*/lib*", "/usr/local/lib*", "/usr/lib*", "/usr/lib/*-linux-*"}
)

// nccl is one of the image's copies of NCCL, in a process of its own.
type nccl struct {
	path    string
	process *linker.Process
	// release is the minor one, or the highest number if it is not known.
	release    int
	interfaces []string
	// For a job with EFAs, either plugin is aws-ofi-nccl, or err says why NCCL does not load that.
	plugin *linker.Library
	err    error
}

// findNCCL returns the copy on the linker's path, and those of conda and of Python's wheels.
func (c *container) findNCCL(image *linker.Image) (all []nccl) {
	add := func(name string, program linker.Program) {
		n := nccl{path: name, process: image.Start(program), release: math.MaxInt}
		library, err := n.process.Load(name, nil)
		if errors.Is(err, linker.ErrNotFound) {
			return
		}
		if err == nil {
			n.path = library.Path
		}
		if slices.ContainsFunc(all, func(other nccl) bool { return other.path == n.path }) {
			return
		}
		if c.efa {
			n.identify(library)
			n.plugin, n.err = c.loadPlugin(n, library)
		}
		all = append(all, n)
	}
	add(ncclName, linker.Program{})
	for _, prefix := range c.prefixes() {
		add(prefix+"/lib/"+ncclName, linker.Program{RPath: []string{prefix + "/lib"}})
	}
	for _, packages := range c.pythonPackages(image) {
		for _, wheel := range image.Glob(packages + "/nvidia/*/lib/" + ncclName) {
			// PyTorch has loaded CUDA's libraries from the other wheels by then, and conda's Python passes its own path on.
			program := linker.Program{Brings: image.Glob(packages+"/nvidia/*/lib", packages+"/torch/lib")}
			if lib := path.Dir(path.Dir(packages)); image.Glob(path.Dir(lib)+"/conda-meta") != nil {
				program.RPath = []string{lib}
			}
			add(wheel, program)
		}
	}
	return all
}

// pythonPackages returns the directories in which pip installs packages.
func (c *container) pythonPackages(image *linker.Image) []string {
	prefixes := append(c.prefixes(), c.getenv("VIRTUAL_ENV"), c.getenv("HOME")+"/.local", "/usr", "/opt/*", "/opt/*/envs/*", "/proc/self/cwd/.venv")
	for dir := range strings.SplitSeq(c.getenv("PATH"), ":") {
		prefixes = append(prefixes, path.Dir(path.Clean(dir)))
	}
	slices.Sort(prefixes)
	dirs := strings.Split(c.getenv("PYTHONPATH"), ":")
	for _, prefix := range slices.Compact(prefixes) {
		dirs = append(dirs, image.Glob(prefix+"/lib/python3*/*-packages")...)
	}
	return slices.DeleteFunc(dirs, func(dir string) bool { return !path.IsAbs(dir) })
}

// identify takes nil for a NCCL that needs something which only its program can find.
func (n *nccl) identify(library *linker.Library) {
	if library == nil {
		return
	}
	if match := ncclVersion.FindSubmatch(library.Text()); match != nil {
		n.release, _ = strconv.Atoi(string(match[1]))
	}
	n.interfaces = netInterfaces(library.File)
}

func netInterfaces(file *linker.File) []string {
	return netInterface.FindAllString(strings.Join(file.Strings("ncclNetPlugin_v"), " "), -1)
}

// pluginFiles returns the files that NCCL tries to open, given NCCL_NET_PLUGIN.
func (n nccl) pluginFiles(setting string) (files []string) {
	if setting == "" || n.release < ncclTakesSuffix {
		return []string{defaultPlugin}
	}
	names := []string{setting}
	if n.release >= ncclTakesList {
		names = strings.Split(setting, ",")
	}
	for _, name := range names {
		whole := strings.Contains(name, "/") || strings.HasPrefix(name, "lib") && strings.HasSuffix(name, ".so")
		if n.release >= ncclTakesPath && (whole || strings.Contains(name, ".so")) {
			files = append(files, name)
		}
		if n.release < ncclTakesPath || !whole {
			files = append(files, "libnccl-net-"+name+".so")
		}
	}
	return files
}

func isOFI(file *linker.File) bool { return file.Contains("fi_getinfo") }

func (c *container) loadPlugin(n nccl, by *linker.Library) (*linker.Library, error) {
	setting, set := c.lookupSetting("NCCL_NET_PLUGIN")
	if set && setting == "" && n.release >= ncclTakesList {
		return nil, errors.New("NCCL_NET_PLUGIN is set and empty")
	}
	var failure error
	files := n.pluginFiles(setting)
	for _, file := range files {
		plugin, err := n.process.Load(file, by)
		switch {
		case errors.Is(err, linker.ErrNotFound):
			continue
		case err != nil:
		case !isOFI(plugin.File):
			err = fmt.Errorf("%s does not use libfabric, so it is another plugin, such as HPC-X's for InfiniBand", plugin.Path)
		case n.interfaces != nil && !slices.ContainsFunc(netInterfaces(plugin.File), func(i string) bool { return slices.Contains(n.interfaces, i) }):
			err = fmt.Errorf("%s has no version of the interface that this NCCL takes", plugin.Path)
		default:
			return plugin, nil
		}
		failure = cmp.Or(failure, err)
	}
	return nil, cmp.Or(failure, fmt.Errorf("it looks for %s, which the dynamic linker does not find", text.Clip(strings.Join(files, " or "), 200)))
}

func (c *container) judgeNCCL() (findings []finding.Finding) {
	all := c.stack.nccl
	gpus, _ := c.gpus()
	if all == nil && len(gpus) > 0 {
		return []finding.Finding{finding.NotChecked("NCCL's plugin", "no %s was found, so a NCCL that is linked into a program was not seen", ncclName).
			WithFix("Run the job with NCCL_DEBUG=INFO, and look for \"NET/OFI\" in its log.")}
	}
	if setting, _ := c.lookupSetting("NCCL_NET_PLUGIN"); strings.EqualFold(setting, "none") {
		return nil // the table of settings reports it
	}
	working := slices.IndexFunc(all, func(n nccl) bool { return n.plugin != nil })
	for _, n := range all {
		if n.err == nil {
			continue
		}
		f := finding.New(finding.Error, "nccl-plugin-missing", "%s cannot load aws-ofi-nccl, and uses TCP: %v", n.path, n.err).
			WithFix(c.ncclConf["NCCL_NET_PLUGIN"].fix(c.pluginFix(n)))
		if working >= 0 {
			f.Severity = finding.Warning
			f.Message += "; a job that uses " + all[working].path + " is not affected"
		}
		findings = append(findings, f)
	}
	if working >= 0 && c.fixedTopologyMisfits(all[working].plugin, len(gpus)) {
		findings = append(findings, finding.New(finding.Warning, "nccl-plugin-old",
			"%s describes a whole p5.48xlarge to NCCL, which then fails in a container that has part of one", all[working].plugin.Path).
			WithFix("Use aws-ofi-nccl 1.11 or later."))
	}
	return findings
}

// pluginFix looks for a copy of aws-ofi-nccl that NCCL does not open.
func (c *container) pluginFix(n nccl) string {
	setting, set := c.lookupSetting("NCCL_NET_PLUGIN")
	for _, dir := range slices.Concat(pluginDirs, strings.Split(c.getenv("LD_LIBRARY_PATH"), ":")) {
		for _, name := range c.stack.image.Glob(dir+"/"+defaultPlugin, dir+"/libnccl-net-*ofi.so") {
			file, err := c.stack.image.Open(name)
			if err == nil && !isOFI(file) || strings.Contains(n.err.Error(), name+" ") {
				continue
			}
			fix := "Put " + path.Dir(name) + " first in LD_LIBRARY_PATH"
			suffix := strings.TrimSuffix(strings.TrimPrefix(path.Base(name), "libnccl-net-"), ".so")
			switch {
			case path.Base(name) != defaultPlugin && suffix != setting:
				return fix + ", and set NCCL_NET_PLUGIN=" + suffix + "."
			case path.Base(name) == defaultPlugin && set:
				return fix + ", and unset NCCL_NET_PLUGIN."
			}
			return fix + "."
		}
	}
	return installerFix + ", which brings aws-ofi-nccl and all that it needs."
}

// fixedTopologyMisfits reports whether the plugin would hand NCCL a file that lists devices which the container lacks.
func (c *container) fixedTopologyMisfits(plugin *linker.Library, gpus int) bool {
	if _, own := c.lookupSetting("NCCL_TOPO_FILE"); own || instancetype.Of(c.fsys) != "p5.48xlarge" || !plugin.Contains("p5.48xl-topo.xml") {
		return false
	}
	cards, _ := hostfs.Names(c.fsys, "sys/class/infiniband")
	return len(c.devices) < len(cards) || gpus > 0 && gpus < len(c.hostGPUs())
}
