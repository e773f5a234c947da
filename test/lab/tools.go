package lab

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// recipe says how to build the programs that one module under test/tools pins.
type recipe struct {
	tags    string
	cgo     bool
	debian  []string
	renames map[string]string
	// conda lists conda-forge packages with the same programs, which save minutes of compiling.
	// They are taken at the version that go.mod gives the module condaPin.
	conda    []string
	condaPin string
}

var recipes = map[string]recipe{
	"actionlint":      {conda: []string{"actionlint"}, condaPin: "github.com/rhysd/actionlint"},
	"containerd-1.7":  {tags: "no_btrfs,no_devmapper,no_zfs,no_aufs"},
	"containerd-2":    {tags: "no_btrfs,no_devmapper,no_zfs"},
	"etcd":            {renames: map[string]string{"server": "etcd"}},
	"golangci-lint":   {conda: []string{"golangci-lint"}, condaPin: "github.com/golangci/golangci-lint/v2"},
	"helm":            {conda: []string{"kubernetes-helm"}, condaPin: "helm.sh/helm/v4"},
	"kubernetes-1.34": {conda: []string{"kubernetes-server", "kubernetes-node", "kubernetes-client"}, condaPin: "k8s.io/kubernetes"},
	"runc":            {tags: "seccomp", cgo: true, debian: []string{"gcc", "libc6-dev", "libseccomp-dev", "pkg-config"}},
}

// pinned returns the version, without its "v", that the text of a go.mod gives a module. It is empty if there is none.
func pinned(pins, module string) string {
	if match := regexp.MustCompile(`\s` + regexp.QuoteMeta(module) + ` v(\S+)`).FindStringSubmatch(pins); match != nil {
		return match[1]
	}
	return ""
}

// Tool returns the directory with the programs of the module test/tools/name, building them on first use.
func Tool(ctx context.Context, name string) (string, error) {
	repo, err := Repository()
	if err != nil {
		return "", err
	}
	module := filepath.Join(repo, "test", "tools", name)
	pins, err := os.ReadFile(filepath.Join(module, "go.mod"))
	if err != nil {
		return "", fmt.Errorf("find tool %s: %w", name, err)
	}
	r := recipes[name]
	key := sha256.Sum256(append(pins, r.tags...))
	dir, err := Cached(fmt.Sprintf("%s-%x", name, key[:6]), func(dir string) error {
		return r.build(ctx, module, string(pins), dir)
	})
	return filepath.Join(dir, "bin"), err
}

// build fills dir/bin. pins is the text of the module's go.mod.
func (r recipe) build(ctx context.Context, module, pins, dir string) error {
	if _, err := exec.LookPath("micromamba"); err == nil && r.conda != nil {
		args := []string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}
		for _, name := range r.conda {
			args = append(args, name+"="+pinned(pins, r.condaPin))
		}
		_, err := output(exec.CommandContext(ctx, "micromamba", args...))
		if err == nil {
			return nil
		}
		progress("building from source instead: %v", err)
	}
	if err := Debian(ctx, r.debian...); err != nil {
		return err
	}
	ldflags := "-s -w"
	if kubernetes := pinned(pins, "k8s.io/kubernetes"); kubernetes != "" {
		const stamp = " -X k8s.io/component-base/version."
		ldflags += stamp + "gitVersion=v" + kubernetes + stamp + "gitMajor=1" + stamp + "gitMinor=" + strings.Split(kubernetes, ".")[1]
	}
	bin := filepath.Join(dir, "bin")
	if err := goBuild(ctx, module, r.cgo, "-o", bin+"/", "-tags", r.tags, "-ldflags", ldflags, "tool"); err != nil {
		return err
	}
	for from, to := range r.renames {
		if err := os.Rename(filepath.Join(bin, from), filepath.Join(bin, to)); err != nil {
			return err
		}
	}
	return nil
}

func goBuild(ctx context.Context, dir string, cgo bool, args ...string) error {
	cmd := exec.CommandContext(ctx, "go", append([]string{"build", "-buildvcs=false", "-trimpath"}, args...)...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if cgo {
		cmd.Env = append(cmd.Env, "CGO_ENABLED=1")
	}
	_, err := output(cmd)
	return err
}

// Cached returns the directory key under the user's cache directory. If no earlier call has completed it,
// fill creates it, while other processes that want it wait.
func Cached(key string, fill func(dir string) error) (string, error) {
	dir, unlock, err := lockCache(key)
	if err != nil {
		return "", err
	}
	defer unlock()
	complete := filepath.Join(dir, ".complete")
	if _, err := os.Stat(complete); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	progress("setting up %s (once; kept in %s)", key, filepath.Dir(dir))
	defer showElapsed(key)()
	if err := fill(dir); err != nil {
		return "", fmt.Errorf("set up %s: %w", key, err)
	}
	return dir, os.WriteFile(complete, nil, 0o644)
}

func lockCache(key string) (dir string, unlock func(), err error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", nil, err
	}
	dir = filepath.Join(cache, "fabricwire", key)
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", nil, err
	}
	lock, err := os.Create(dir + ".lock")
	if err != nil {
		return "", nil, err
	}
	if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		progress("waiting for another process that is setting up %s", key)
		if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
			return "", nil, errors.Join(fmt.Errorf("lock %s: %w", lock.Name(), err), lock.Close())
		}
	}
	return dir, func() { _ = lock.Close() }, nil
}

// Debian installs those of the named packages that are missing.
func Debian(ctx context.Context, packages ...string) error {
	if _, err := exec.LookPath("dpkg-query"); err != nil {
		if len(packages) > 0 {
			progress("not a Debian system: assuming that the equivalents of %s are installed", strings.Join(packages, ", "))
		}
		return nil
	}
	var missing []string
	for _, name := range packages {
		status, _ := output(exec.CommandContext(ctx, "dpkg-query", "--show", "--showformat=${db:Status-Status}", name))
		if status != "installed" {
			missing = append(missing, name)
		}
	}
	if missing == nil {
		return nil
	}
	_, unlock, err := lockCache("apt")
	if err != nil {
		return err
	}
	defer unlock()
	progress("installing %s", strings.Join(missing, ", "))
	apt := []string{"DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=600"}
	for _, args := range [][]string{{"update"}, append([]string{"install", "--yes", "--no-install-recommends"}, missing...)} {
		if _, err := output(asRoot(ctx, append(apt, args...))); err != nil {
			return err
		}
	}
	return nil
}

// asRoot runs env(1) with args, through sudo if need be.
func asRoot(ctx context.Context, args []string) *exec.Cmd {
	if os.Geteuid() == 0 {
		return exec.CommandContext(ctx, "env", args...)
	}
	return exec.CommandContext(ctx, "sudo", append([]string{"env"}, args...)...)
}

// output returns a command's standard output. Its error quotes the standard error.
func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, stderr.String())
	}
	return string(out), err
}

func progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "lab: "+format+"\n", args...)
}

func showElapsed(what string) (stop func()) {
	start, ticker, done := time.Now(), time.NewTicker(30*time.Second), make(chan struct{})
	go func() {
		for {
			select {
			case <-ticker.C:
				progress("still setting up %s (%s)", what, time.Since(start).Round(time.Second))
			case <-done:
				return
			}
		}
	}()
	return func() { ticker.Stop(); close(done) }
}
