package lab

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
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
	// unoptimized compiles faster, for a large program that shares few packages with the others and has little to do.
	unoptimized bool
	// takes is how long compiling takes on two cores.
	takes string
	// conda has the SHA-256 of each conda-forge package for linux/amd64 that has the same programs, which saves the
	// compiling. The packages are taken at the version that go.mod gives the module condaPin.
	conda    map[string]string
	condaPin string
}

var recipes = map[string]recipe{
	"actionlint": {
		condaPin: "github.com/rhysd/actionlint",
		conda:    map[string]string{"actionlint": "1fff5ee0d83045ef90104ca83f52b4c44feb4ab2036fc7903fe9733f50721209"},
	},
	"cni":            {takes: "about 15 s"},
	"containerd-1.7": {takes: "about 2 minutes", tags: "no_btrfs,no_devmapper,no_zfs,no_aufs"},
	"containerd-2":   {takes: "about 2 minutes", tags: "no_btrfs,no_devmapper,no_zfs"},
	"etcd":           {takes: "about a minute", renames: map[string]string{"server": "etcd"}},
	"golangci-lint": {
		condaPin: "github.com/golangci/golangci-lint/v2",
		conda:    map[string]string{"golangci-lint": "7947f722958f24886f976d5dd82e2d2699c9a8f560f6427573a6545db051792b"},
	},
	"helm": {
		condaPin: "helm.sh/helm/v4",
		conda:    map[string]string{"kubernetes-helm": "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b"},
	},
	"kubernetes-1.34": {
		takes: compilingKubernetes, condaPin: "k8s.io/kubernetes",
		conda: map[string]string{
			"kubernetes-client": "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
			"kubernetes-node":   "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
			"kubernetes-server": "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
		},
	},
	"kubernetes-1.37": {takes: compilingKubernetes},
	"kueue":           {takes: "about 4 minutes", unoptimized: true},
	"multus":          {takes: "about a minute"},
	"nfpm":            {takes: "about 20 s"},
	"runc":            {takes: "about 20 s", tags: "seccomp", cgo: true, debian: []string{"gcc", "libc6-dev", "libseccomp-dev", "pkg-config"}},
}

const compilingKubernetes = "10 to 20 minutes"

// canDownload reports whether the programs can be had without compiling.
func (r recipe) canDownload() bool {
	_, err := exec.LookPath("micromamba")
	return err == nil && r.conda != nil && runtime.GOARCH == "amd64"
}

// QuickestKubernetes returns the newest version for Options that need not be compiled, or else the newest.
// It tells the user of any other choice than the newest, and of how to get one.
func QuickestKubernetes() string {
	const newest, released = "1.37", "1.34"
	if t, err := findTool("kubernetes-" + newest); err == nil && isCached(t.key) {
		return newest
	}
	if !recipes["kubernetes-"+released].canDownload() {
		progress("with micromamba on the path, on amd64, Kubernetes would be downloaded and not compiled")
		return newest
	}
	progress("taking Kubernetes %s, which can be downloaded; `make tools` compiles %s for later runs", released, newest)
	return released
}

// pinned returns the version, without its "v", that the text of a go.mod gives a module. It is empty if there is none.
func pinned(pins, module string) string {
	if match := regexp.MustCompile(`\s` + regexp.QuoteMeta(module) + ` v(\S+)`).FindStringSubmatch(pins); match != nil {
		return match[1]
	}
	return ""
}

// A tool is a module under test/tools.
type tool struct {
	recipe
	// module is its directory, pins the text of its go.mod, and key its name in the cache.
	module, pins, key string
}

func findTool(name string) (tool, error) {
	repo, err := Repository()
	if err != nil {
		return tool{}, err
	}
	t := tool{recipe: recipes[name], module: filepath.Join(repo, "test", "tools", name)}
	pins, err := os.ReadFile(filepath.Join(t.module, "go.mod"))
	if err != nil {
		return tool{}, fmt.Errorf("find tool %s: %w", name, err)
	}
	t.pins = string(pins)
	sum := sha256.Sum256([]byte(t.pins + t.tags))
	t.key = fmt.Sprintf("%s-%x", name, sum[:6])
	return t, nil
}

// Tool returns the directory with the programs of the module test/tools/name, building them on first use.
func Tool(ctx context.Context, name string) (string, error) {
	t, err := findTool(name)
	if err != nil {
		return "", err
	}
	dir, err := Cached(t.key, func(dir string) error {
		if t.canDownload() {
			err := t.download(ctx, dir)
			if err == nil {
				return nil
			}
			progress("the download failed: %v", err)
		}
		progress("compiling %s, which takes %s on two cores", name, cmp.Or(t.takes, "some minutes"))
		return t.compile(ctx, dir)
	})
	return filepath.Join(dir, "bin"), err
}

// download fills dir/bin. micromamba takes only a package with the given checksum, and checks its file against that.
func (t tool) download(ctx context.Context, dir string) error {
	progress("downloading %s", strings.Join(slices.Sorted(maps.Keys(t.conda)), ", "))
	args := []string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}
	for name, sum := range t.conda {
		args = append(args, fmt.Sprintf("%s=%s[sha256=%s]", name, pinned(t.pins, t.condaPin), sum))
	}
	_, err := output(exec.CommandContext(ctx, "micromamba", args...))
	return err
}

// compile fills dir/bin.
func (t tool) compile(ctx context.Context, dir string) error {
	if err := Debian(ctx, t.debian...); err != nil {
		return err
	}
	ldflags := "-s -w"
	if kubernetes := pinned(t.pins, "k8s.io/kubernetes"); kubernetes != "" {
		const stamp = " -X k8s.io/component-base/version."
		ldflags += stamp + "gitVersion=v" + kubernetes + stamp + "gitMajor=1" + stamp + "gitMinor=" + strings.Split(kubernetes, ".")[1]
	}
	bin := filepath.Join(dir, "bin")
	args := []string{"-o", bin + "/", "-tags", t.tags, "-ldflags", ldflags}
	if t.unoptimized {
		args = append(args, "-gcflags", "all=-N -l -dwarf=false")
	}
	if err := goBuild(ctx, t.module, t.cgo, append(args, "tool")...); err != nil {
		return err
	}
	for from, to := range t.renames {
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
	if isCached(key) {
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
	return dir, os.WriteFile(filepath.Join(dir, completeMark), nil, 0o644)
}

const completeMark = ".complete"

func isCached(key string) bool {
	cache, err := os.UserCacheDir()
	if err == nil {
		_, err = os.Stat(filepath.Join(cache, "fabricwire", key, completeMark))
	}
	return err == nil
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
