package dist_test

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const (
	registryUser, registryPassword = "user", "secret"
	// simulatedSys is the one thing that the lab's node needs and a real one does not.
	simulatedSys = "--set paths.sys=" + lab.HardwareRoot + "/sys"
)

// startRegistry serves a registry on the lab's loopback, which anyone may read and one user may write.
func (m *machine) startRegistry(t *testing.T) {
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		reads := r.URL.Path != "/v2/" && (r.Method == http.MethodGet || r.Method == http.MethodHead)
		if !reads && (user != registryUser || password != registryPassword) {
			w.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
			http.Error(w, "log in", http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	m.registry = server.Listener.Addr().String()
}

func (m *machine) reference(t *testing.T, repository string) name.Tag {
	t.Helper()
	tag, err := name.NewTag(m.registry + "/" + repository + ":" + chartVersion(t))
	testkit.Must(t, err)
	return tag
}

// archived returns the index in the release's OCI archive.
func (r release) archived(t *testing.T) v1.ImageIndex {
	t.Helper()
	dir := t.TempDir()
	sh(t, dir, `tar -xf "$1"`, r.versioned(t, ".oci.tar"))
	outer, err := layout.ImageIndexFromPath(dir)
	testkit.Must(t, err)
	manifest, err := outer.IndexManifest()
	testkit.Must(t, err)
	index, err := outer.ImageIndex(manifest.Manifests[0].Digest)
	testkit.Must(t, err)
	return index
}

func (r release) archivedImage(t *testing.T, arch string) v1.Image {
	t.Helper()
	index := r.archived(t)
	manifest, err := index.IndexManifest()
	testkit.Must(t, err)
	i := slices.IndexFunc(manifest.Manifests, func(d v1.Descriptor) bool { return d.Platform.String() == "linux/"+arch })
	if i < 0 {
		t.Fatalf("the image has no %s: %v", arch, manifest.Manifests)
	}
	image, err := index.Image(manifest.Manifests[i].Digest)
	testkit.Must(t, err)
	return image
}

// imageFile is all of a file that matters to a container.
type imageFile struct {
	Mode, Owner, SHA256 string
	Attributes          map[string]string
}

func files(t *testing.T, image v1.Image) map[string]imageFile {
	t.Helper()
	content := mutate.Extract(image)
	defer content.Close()
	all := map[string]imageFile{}
	for archive := tar.NewReader(content); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return all
		}
		testkit.Must(t, err)
		sum := sha256.New()
		_, err = io.Copy(sum, archive)
		testkit.Must(t, err)
		file := imageFile{header.FileInfo().Mode().String(), fmt.Sprint(header.Uid, ":", header.Gid), fmt.Sprintf("%x", sum.Sum(nil)), map[string]string{}}
		for key, value := range header.PAXRecords {
			if attribute, ok := strings.CutPrefix(key, "SCHILY.xattr."); ok {
				file.Attributes[attribute] = value
			}
		}
		all[strings.TrimSuffix(header.Name, "/")] = file
	}
}

func TestImageHoldsEachArchitecturesBinary(t *testing.T) {
	r := build(t)
	for _, a := range architectures {
		image := r.archivedImage(t, a.goarch)
		if config, err := image.ConfigFile(); err != nil || config.Architecture != a.goarch {
			t.Errorf("the configuration for %s is %+v (%v)", a.goarch, config, err)
		}
		all := files(t, image)
		for path, source := range map[string]string{"usr/local/bin/fabricwire": "fabricwire-linux-" + a.goarch, "licenses/THIRD-PARTY-NOTICES": "THIRD-PARTY-NOTICES"} {
			if got, want := all[path].SHA256, fmt.Sprintf("%x", sha256.Sum256([]byte(read(t, r.file(source))))); got != want {
				t.Errorf("on %s, %s has the checksum %q, and %s has %s", a.goarch, path, got, source, want)
			}
		}
	}
}

func (m *machine) push(t *testing.T) {
	tag := m.reference(t, "fabricwire")
	// Without make, which would check the binaries again each time.
	const push = `SOURCE_DATE_EPOCH=1 bin/dist -version "$1" -architectures amd64 -push "$2" 2>&1`
	for repository, want := range map[string]string{tag.String(): "with no tag", tag.Context().String(): "If it takes a login"} {
		if out, err := try(t, m.checkout(), push, chartVersion(t), repository); err == nil || !strings.Contains(out, want) {
			t.Errorf("a push to %s: want an error with %q, got %s", repository, want, out)
		}
	}

	// Another image has the tag at first.
	login := strings.Replace(m.documented(t, "helm registry login"), "login ", "login --plain-http -u "+registryUser+" -p "+registryPassword+" ", 1)
	out := sh(t, m.checkout(), "exec 2>&1\n"+login+push+"\n"+m.documented(t, "make push"), chartVersion(t), tag.Context().String())
	digest, err := m.archived(t).Digest()
	testkit.Must(t, err)
	contains(t, out, tag.String()+"@"+digest.String()+"\n", "install with --set image.digest="+digest.String())
	if pushed, err := remote.Head(tag); err != nil || pushed.Digest != digest {
		t.Errorf("the registry has %v (%v), and the release's archive %s", pushed, err, digest)
	}
}

// podGetsDevices checks that the kubelet has pulled the driver from a repository, and that the driver works.
func (m *machine) podGetsDevices(t *testing.T, repository string) {
	t.Helper()
	driver, tag := m.WaitForDriver(t), m.reference(t, repository)
	pushed, err := remote.Head(tag)
	testkit.Must(t, err)
	if got, want := lab.ContainerStatus(driver, lab.DriverContainer).ImageID, tag.Context().Digest(pushed.Digest.String()).String(); got != want {
		t.Errorf("the driver runs %s, want %s", got, want)
	}
	contains(t, m.DriverLog(t), m.stamp(t))
	// Only the file capability can give a user other than root an effective one.
	contains(t, read(t, fmt.Sprintf("/proc/%d/status", m.PID(t, driver, lab.DriverContainer))), "Uid:\t65532\t65532", "CapEff:\t0000000000000002\n")

	ns := m.Namespace(t)
	pod := lab.Pod(ns, "holder", "efa")
	m.Create(t, lab.Configure(lab.Claim(ns, "efa", lab.Request("efa", lab.EFAClass, 4)), `"memlock": "3Mi"`), pod)
	if view := m.View(t, pod, "main"); len(view.Nodes) != 4 || view.Memlock != 3<<20 {
		t.Errorf("the pod has %v and a memlock of %d", view.Nodes, view.Memlock)
	}
}

func (m *machine) packagedChart(t *testing.T) {
	elsewhere := t.TempDir()
	sh(t, elsewhere, `cp "$1" chart.tgz`, m.versioned(t, ".tgz"))
	sh(t, elsewhere, strings.Replace(m.documented(t, "helm install"), "deploy/helm/fabricwire", "chart.tgz "+simulatedSys, 1))
	t.Cleanup(func() { sh(t, "/", "helm uninstall fabricwire --namespace fabricwire") })
	m.podGetsDevices(t, "fabricwire")
}

func (m *machine) plainManifest(t *testing.T) {
	simulate := `sed 's|path: "/sys"|path: "` + lab.HardwareRoot + `/sys"|' | kubectl apply`
	sh(t, m.checkout(), strings.Replace(m.documented(t, "IMAGE_REPOSITORY"), "kubectl apply", simulate, 1))
	m.podGetsDevices(t, "fabricwire")
}

func (m *machine) dockerfile(t *testing.T) {
	tag := m.reference(t, "built")
	// The lab is the isolation.
	t.Setenv("BUILDAH_ISOLATION", "chroot")
	t.Setenv("STORAGE_DRIVER", "overlay")
	flags := fmt.Sprintf("--pull-never --build-arg BUILDER=%s --volume %s:/usr/local/go:ro --volume %s:/go/pkg/mod --volume %s:/go/cache",
		m.builderImage(t), m.goroot, m.modules, m.buildCache)
	sh(t, m.checkout(), `make image CONTAINER_TOOL=buildah REPOSITORY="$1" IMAGE_FLAGS="$2"
		buildah push --tls-verify=false --creds "$3" "$4"`, tag.Context().String(), flags, registryUser+":"+registryPassword, tag.String())

	built, err := remote.Image(tag)
	testkit.Must(t, err)
	assembled := m.archivedImage(t, runtime.GOARCH)
	if diff := cmp.Diff(files(t, assembled), files(t, built)); diff != "" {
		t.Errorf("the files differ (-make dist +Dockerfile):\n%s", diff)
	}
	if diff := cmp.Diff(configuration(t, assembled), configuration(t, built)); diff != "" {
		t.Errorf("the configurations differ (-make dist +Dockerfile):\n%s", diff)
	}

	// An empty tag is the chart's default.
	testkit.Must(t, m.Helm(t, []string{fmt.Sprintf("image: {repository: '%s', tag: '', pullPolicy: IfNotPresent}", tag.Context())}, "--take-ownership"))
	m.podGetsDevices(t, "built")
}

func configuration(t *testing.T, image v1.Image) v1.Config {
	t.Helper()
	file, err := image.ConfigFile()
	testkit.Must(t, err)
	delete(file.Config.Labels, "io.buildah.version")
	return file.Config
}

// builderImage gives buildah a stand-in for the golang image: busybox and setcap, and room for the host's Go and caches.
func (m *machine) builderImage(t *testing.T) string {
	t.Helper()
	image := lab.Image{Names: []string{"localhost/builder:base"}, Files: m.Workload(t).Files}
	for _, path := range regexp.MustCompile(`/\S+`).FindAllString(sh(t, "/", `command -v setcap; ldd "$(command -v setcap)"`), -1) {
		image.Files[path] = lab.File{Source: path}
	}
	archive, err := image.Archive()
	testkit.Must(t, err)
	dir := t.TempDir()
	testkit.Must(t, os.WriteFile(dir+"/base.tar", archive, 0o644))
	sh(t, dir, `builder=$(buildah from docker-archive:base.tar)
		buildah run "$builder" mkdir /tmp
		buildah config --env PATH=/usr/local/go/bin:/usr/sbin:/sbin:/bin --env GOPATH=/go --env GOCACHE=/go/cache --env GOPROXY=off "$builder"
		buildah commit --rm "$builder" localhost/builder:lab`)
	return "localhost/builder:lab"
}
