package check

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/linker"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

const configLimit = 1 << 20

// providerNames names rdma-core's provider for each kernel driver.
var providerNames = map[string]string{
	"efa": "efa", "mlx5_core": "mlx5", "mlx5_core.sf": "mlx5", "mlx4_core": "mlx4", "bnxt_en": "bnxt_re", "ice": "irdma", "i40e": "irdma",
	"erdma": "erdma", "mana": "mana", "hfi1": "hfi1verbs", "cxgb4": "cxgb4", "qede": "qedr", "ionic": "ionic",
}

func providerOf(d device.Device) string {
	if d.KernelDriver == "" {
		return map[device.Type]string{device.RoCE: "rxe", device.IWARP: "siw"}[d.Type]
	}
	return providerNames[d.KernelDriver]
}

// verbs is the job's libibverbs, which lists a card only if it has a provider for it.
type verbs struct {
	process *linker.Process
	library *linker.Library
	err     error
	// These three are built into the library. The suffix, such as -rdmav34.so, keeps releases apart, and is empty if it is not known.
	suffix, providerDir, configDir string
	// configured are the names or paths of the providers that it is told to load.
	configured []string
}

func (c *container) loadVerbs(s *stack) *verbs {
	v := &verbs{}
	if v.library, v.err = c.load(s, verbsName); v.err != nil {
		return v
	}
	v.process = s.process
	for _, format := range v.library.Strings("lib%s-rdmav") {
		var dir string
		dir, v.suffix, _ = strings.Cut(format, "lib%s")
		v.providerDir = cmp.Or(v.providerDir, fromRoot(dir))
	}
	v.configDir = "/etc/libibverbs.d"
	for _, text := range v.library.Strings("/libibverbs.d") {
		if path.Base(text) == "libibverbs.d" {
			v.configDir = fromRoot(text)
		}
	}
	list, set := c.process.LookupEnv("RDMAV_DRIVERS")
	if !set {
		list = c.getenv("IBV_DRIVERS")
	}
	v.configured = append(strings.FieldsFunc(list, func(r rune) bool { return r == ':' || r == ';' }), readDrivers(c.fsys, v.configDir)...)
	return v
}

// fromRoot returns text from its first slash on.
func fromRoot(text string) string {
	return strings.TrimLeftFunc(text, func(r rune) bool { return r != '/' })
}

// readDrivers reads lines such as "driver efa". To libibverbs, a carriage return is part of the name.
func readDrivers(fsys fs.FS, dir string) (names []string) {
	files, _ := hostfs.Names(fsys, nodefs.Name(dir))
	for _, file := range files {
		for line := range strings.Lines(readConfig(fsys, path.Join(dir, file))) {
			if words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\n", r) }); len(words) > 1 && words[0] == "driver" {
				names = append(names, words[1])
			}
		}
	}
	return names
}

// loadProvider loads a provider as libibverbs does for any program.
func (v *verbs) loadProvider(provider string) error {
	if v.library.Contains("verbs_provider_" + provider + "\x00") {
		return nil // it is built in
	}
	var files []string
	for _, name := range v.configured {
		if name == provider {
			files = append(files, v.providerDir+"lib"+name+v.suffix, "lib"+name+v.suffix)
		} else if path.IsAbs(name) && path.Base(name) == "lib"+provider {
			files = append(files, name+v.suffix)
		}
	}
	if files == nil {
		return fmt.Errorf("no file in %s has the line \"driver %s\", in plain text with Unix line ends", v.configDir, provider)
	}
	var failure error
	for _, file := range files {
		_, err := v.process.Load(file, v.library)
		if err == nil {
			return nil
		} else if !errors.Is(err, linker.ErrNotFound) {
			failure = cmp.Or(failure, err)
		}
	}
	return cmp.Or(failure, fmt.Errorf("%s looks for %s, which the image lacks", v.library.Path, files[0]))
}

// linked reports whether another of the job's libraries has brought the provider along, as libfabric does libefa.
func (v *verbs) linked(provider string) bool { return v.process.Loaded("lib"+provider+".so.1") != nil }

// lists reports whether libibverbs may show programs the card behind a node.
func (v *verbs) lists(n Node) bool {
	return v.suffix == "" || n.provider == "" || v.linked(n.provider) || v.loadProvider(n.provider) == nil
}

func (c *container) providers() (findings []finding.Finding) {
	const (
		subject = "provider libraries"
		fix     = "Install one whole release of rdma-core in the image (ibverbs-providers on Debian and Ubuntu), and keep any other off LD_LIBRARY_PATH."
	)
	v := c.stack.verbs
	if v.err != nil {
		return []finding.Finding{finding.New(finding.Error, "provider-missing", "no program can use the cards: %v", v.err).WithFix(fix)}
	}
	var needed []string
	if c.efa {
		needed = append(needed, "efa")
	}
	for _, d := range c.devices {
		if provider := providerOf(d); provider != "" && v.suffix != "" {
			needed = append(needed, provider)
		} else {
			findings = append(findings, finding.NotChecked(subject, "the provider that %s loads for %s (driver %s) is not known", v.library.Path, d.IBName, cmp.Or(d.KernelDriver, "none")).
				WithFix("See whether `ibv_devices` lists it."))
		}
	}
	if v.suffix == "" {
		return findings
	}
	slices.Sort(needed)
	for _, provider := range slices.Compact(needed) {
		linked := v.linked(provider)
		switch err := v.loadProvider(provider); {
		case err == nil:
		case provider == "efa" && linked:
			findings = append(findings, finding.New(finding.Warning, "provider-missing", "only programs that use libfabric find the EFAs: %v", err).WithFix(fix))
		default:
			findings = append(findings, finding.New(finding.Error, "provider-missing", "programs skip the %s cards: %v", provider, err).WithFix(fix))
		}
	}
	return findings
}
