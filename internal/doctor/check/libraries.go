package check

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/host/linker"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/settings"
)

const (
	libfabricName = "libfabric.so.1"
	verbsName     = "libibverbs.so.1"

	installerFix = "Run AWS's EFA installer with --skip-kmod in the image"
)

// stack is the libraries that the job would load.
type stack struct {
	image   *linker.Image
	process *linker.Process
	// absent is true for an image without shared libraries, such as the driver's own.
	absent bool
	nccl   []nccl
	// libfabric is loaded only for a job with EFAs. efaProvider is the file with that provider: libfabric itself, or a plugin.
	libfabric    *linker.Library
	libfabricErr error
	efaProvider  *linker.File
	verbs        *verbs
}

// loadStack follows the job from NCCL down, since each library's search path decides where the next is found.
func (c *container) loadStack() *stack {
	s := &stack{image: linker.NewImage(c.fsys, c.getenv)}
	s.nccl = c.findNCCL(s.image)
	if i := slices.IndexFunc(s.nccl, func(n nccl) bool { return n.plugin != nil }); i >= 0 {
		s.process = s.nccl[i].process
	} else {
		// AWS's programs have its directory as their run path.
		s.process = s.image.Start(linker.Program{RunPath: []string{"/opt/amazon/efa/lib", "/opt/amazon/efa/lib64"}})
	}
	if c.efa {
		if s.libfabric, s.libfabricErr = c.load(s, libfabricName); s.libfabricErr == nil {
			s.efaProvider, s.libfabricErr = c.findEFAProvider(s)
		}
	}
	s.verbs = c.loadVerbs(s)
	s.absent = errors.Is(s.verbs.err, linker.ErrNotFound) && s.nccl == nil && !s.image.HasLibraries()
	return s
}

// prefixes are the installations whose programs find their libraries by a run path of their own.
func (c *container) prefixes() []string {
	return slices.DeleteFunc([]string{c.getenv("CONDA_PREFIX"), "/usr/local"}, func(prefix string) bool { return prefix == "" })
}

// load loads a library as a program would that is linked to it.
func (c *container) load(s *stack, name string) (*linker.Library, error) {
	library, err := s.process.Load(name, nil)
	for _, prefix := range c.prefixes() {
		if found := s.image.Glob(prefix + "/lib*/" + name); errors.Is(err, linker.ErrNotFound) && found != nil {
			s.process = s.image.Start(linker.Program{RPath: []string{path.Dir(found[0])}})
			library, err = s.process.Load(name, nil)
		}
	}
	return library, err
}

func (c *container) findEFAProvider(s *stack) (*linker.File, error) {
	if s.libfabric.Contains("efadv_query_device") {
		return s.libfabric.File, nil
	}
	const plugin = "libefa-fi.so"
	dirs := append(strings.Split(strings.TrimPrefix(c.getenv("FI_PROVIDER_PATH"), "@"), ":"), path.Dir(s.libfabric.Path)+"/libfabric")
	for _, dir := range dirs {
		// Without a directory, the linker searches.
		library, err := s.process.Load(path.Join(dir, plugin), s.libfabric)
		if err == nil {
			return library.File, nil
		} else if !errors.Is(err, linker.ErrNotFound) {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%s was built without the efa provider", s.libfabric.Path)
}

// libfabricTexts is nil if the job's libfabric is not known.
func (s *stack) libfabricTexts() settings.Libfabric {
	if s.efaProvider == nil {
		return nil
	}
	return s.efaProvider.Contains
}

func (c *container) libraries() []finding.Finding {
	if !c.efa && !c.other {
		return nil
	}
	if c.stack.absent {
		return []finding.Finding{finding.NotChecked("provider libraries", "this image has no shared libraries, so it is not the one that runs the job").
			WithFix("Run check in the workload's own image.")}
	}
	findings := c.providers()
	if c.efa {
		findings = slices.Concat(findings, c.judgeLibfabric(finding.AnyError(findings)), c.judgeNCCL())
	}
	return findings
}

// judgeLibfabric does not repeat a fault of rdma-core, without which libfabric cannot load either.
func (c *container) judgeLibfabric(rdmaCoreFailed bool) []finding.Finding {
	const fix = installerFix + ", and put /opt/amazon/efa/lib first in LD_LIBRARY_PATH."
	err := c.stack.libfabricErr
	switch {
	case errors.Is(err, linker.ErrNotFound):
		return []finding.Finding{finding.New(finding.Warning, "libfabric-missing", "no libfabric was found, through which MPI and NCCL reach EFA").WithFix(fix)}
	case err != nil && !rdmaCoreFailed:
		return []finding.Finding{finding.New(finding.Error, "libfabric-missing", "MPI and NCCL cannot reach EFA through libfabric: %v", err).WithFix(fix)}
	case c.stack.libfabricTexts().SkipsOtherCards():
		return nil
	}
	others := c.paths(func(n Node) bool { return n.Openable && !n.isEFA() && n.listed && c.stack.verbs.lists(n) })
	if others == "" {
		return nil
	}
	return []finding.Finding{finding.New(finding.Error, "libfabric-drops-efa",
		"%s drops every EFA in a container that also has another kind of card: %s", c.stack.efaProvider.Path, others).
		WithFix("Use libfabric 2.2 or later, or give the container only its EFAs.")}
}
