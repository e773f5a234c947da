package vm

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/test/lab"
)

//go:embed programs/exchange.c
var exchangeSource string

const (
	// MPIOverEFA are mpirun's flags that leave messages no way but libfabric's efa provider.
	MPIOverEFA = "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include efa"
	// MPIBytes is what each rank of the program mpi-exchange sends and receives.
	MPIBytes = 2396744

	mpiPort = "2222"
)

// buildExchange returns a cached directory with the program mpi-exchange.
func buildExchange(ctx context.Context) (string, error) {
	if err := lab.Debian(ctx, "openmpi-bin", "gcc", "libc6-dev"); err != nil {
		return "", err
	}
	recipe := sha256.Sum256([]byte(exchangeSource))
	return lab.Cached(fmt.Sprintf("mpi-exchange-%x", recipe[:6]), func(dir string) error {
		// Installing the headers would bring a Fortran compiler.
		build := &tree{dir: filepath.Join(dir, "build")}
		if err := download(ctx, build.dir, "libopenmpi-dev"); err != nil {
			return err
		}
		build.write("exchange.c", exchangeSource, 0o644)
		if build.err != nil {
			return build.err
		}
		_, err := run(ctx, build.dir, "gcc", "-O1", "-I."+libDir+"/openmpi/include", "-o", "../mpi-exchange", "exchange.c", "-l:libmpi.so.40")
		if err != nil {
			return err
		}
		return os.RemoveAll(build.dir)
	})
}

// Open MPI loads every component at each start, which is slow under emulation. TCP stays, so a job could go round the cards.
var unusedComponents = regexp.MustCompile(`ucx|psm|openib|btl_ofi|slurm|flux|monitoring|romio|dbg|_osc_|_fcoll_|_sharedfp_`)

// installMPI adds Debian's Open MPI and the program mpi-exchange.
func installMPI(ctx context.Context, root *tree, exchangeDir string) {
	components, _ := filepath.Glob(libDir + "/openmpi/lib/openmpi3/*.so")
	root.install(ctx, append(slices.DeleteFunc(components, unusedComponents.MatchString), "mpirun", "orted", libDir+"/libmpi.so.40")...)
	// PMIx complains at each start if it cannot compress.
	compressors, _ := filepath.Glob(libDir + "/pmix2/lib/pmix/*pcompress*.so")
	root.install(ctx, compressors...)
	root.copy("/bin/mpi-exchange", filepath.Join(exchangeDir, "mpi-exchange"))
	root.copyFS("/usr/share/openmpi", os.DirFS("/usr/share/openmpi"))
	// This stands in for ssh, whose handshake takes an emulated processor seconds.
	root.write("/bin/remote", "#!/bin/sh\nhost=$1; shift; echo \"$*; exit\" | nc $host "+mpiPort+"\n", 0o755)
	root.write("/etc/openmpi/openmpi-mca-params.conf", "plm_rsh_agent = remote\n", 0o644)
}

// MPIJob is a restricted pod on each node, in which mpirun can start ranks.
type MPIJob struct {
	Pods []*corev1.Pod
	lab  *lab.Lab
}

// Ask is how a pod asks for its EFA.
type Ask string

// The two ways.
const (
	ByClaim Ask = "claim"
	ByLimit Ask = "limit"
)

// StartMPIJob creates pods with one EFA each, and waits until they run. The nodes need EFAOptions.MPI.
func StartMPIJob(t lab.T, l *lab.Lab, namespace string, stack Stack, ask Ask) MPIJob {
	t.Helper()
	job := MPIJob{lab: l}
	for i, node := range l.Nodes() {
		name := fmt.Sprint("worker-", i)
		pod := lab.LimitPod(namespace, name, 1)
		if ask == ByClaim {
			pod = lab.Pod(namespace, name, name)
			l.Create(t, lab.Claim(namespace, name, lab.Request("efa", lab.EFAClass, 1)))
		}
		main := &pod.Spec.Containers[0]
		main.Image, main.Command = stack.Image(), []string{"sh", "-c", "trap exit TERM; nc -ll -p " + mpiPort + " -e sh & wait"}
		main.VolumeMounts = []corev1.VolumeMount{{Name: "tmp", MountPath: "/tmp"}}
		pod.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
		l.Create(t, node.Select(pod))
		job.Pods = append(job.Pods, pod)
	}
	for i, pod := range job.Pods {
		job.Pods[i] = l.WaitForPhase(t, pod, corev1.PodRunning)
	}
	return job
}

// Command returns the mpirun command that runs mpi-exchange in all the pods.
func (j MPIJob) Command(flags string) string {
	var hosts []string
	for _, pod := range j.Pods {
		hosts = append(hosts, pod.Status.PodIP)
	}
	return "mpirun --host " + strings.Join(hosts, ",") + " " + flags + " mpi-exchange"
}

// Run runs Command in the first pod, and returns all its output.
func (j MPIJob) Run(t lab.T, flags string) (string, error) {
	return j.lab.Exec(t, j.Pods[0], "main", "sh", "-c", j.Command(flags)+" 2>&1")
}
