package check

import (
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
)

const debianMCAFile = "etc/openmpi/openmpi-mca-params.conf"

func debianMPI(p *pod) {
	p.env["PATH"], p.env["HOME"] = "/opt/amazon/openmpi/bin/:/usr/bin", "/root"
	p.write("usr/bin/mpirun", "")
	p.write(debianMCAFile, "# Silence a warning.\nmtl = ^ofi\nbtl = ^uct,openib,ofi\npml = ^ucx\n")
}

func asUser(p *pod) {
	p.env["HOME"] = "/tmp"
	p.write("proc/self/status", "Name:\tfabricwire\nUid:\t1234\t1234\t1234\t1234\n")
	p.write("etc/passwd", "root:x:0:1234::/root:/bin/sh\nbroken\n #old:x:1234:100::/home/old:/bin/sh\njob:x:1234:100::/home/job:/bin/sh\n")
}

var (
	awsMPI        = with("opt/amazon/openmpi/bin/mpirun", "")
	tcpInNCCLConf = with("etc/nccl.conf", "FI_PROVIDER=tcp\n")
)

const mpiOnTCP = "warning transport-disabled: "

var settingFileCases = []testCase{
	{"a card's name saved on Windows", "roce", changes{with("etc/nccl.conf", "NCCL_IB_HCA=mlx5_0\r\n")}, []string{"error card-not-here: Unix line ends"}},
	{"a space after it", "roce", changes{with("etc/nccl.conf", "NCCL_IB_HCA=mlx5_0 \n")}, []string{"error card-not-here: spaces or quotes"}},
	{"numbers saved on Windows", "roce", changes{with("etc/nccl.conf", "NCCL_IB_HCA=mlx5_0:1\r\nNCCL_IB_GID_INDEX=0\r\n")}, nil},
	{"a file in the account's home", "roce", changes{asUser, with("home/job/.nccl.conf", "NCCL_IB_DISABLE=1")}, []string{"error transport-disabled: in /home/job/.nccl.conf"}},
	{"a file in $HOME", "roce", changes{asUser, with("tmp/.nccl.conf", "NCCL_IB_DISABLE=1")}, nil},
	{"NCCL_CONF_FILE in its place", "roce", changes{asUser, with("home/job/.nccl.conf", "NCCL_IB_DISABLE=1"), withEnv("NCCL_CONF_FILE", "/other")}, nil},
	{"libfabric's variable", "", changes{installed(libDir, newNCCL, ofiPlugin), tcpInNCCLConf}, []string{"error transport-disabled: FI_PROVIDER=tcp is set in /etc/nccl.conf"}},
	{"that without NCCL", "", changes{tcpInNCCLConf}, nil},

	{"Debian's Open MPI", "", changes{debianMPI}, []string{mpiOnTCP + "mtl=^ofi is set in /" + debianMCAFile}},
	{"Debian's Open MPI on RoCE", "roce", changes{debianMPI}, []string{mpiOnTCP + "btl=", mpiOnTCP + "mtl=", mpiOnTCP + "pml="}},
	{"a variable over its file", "", changes{debianMPI, withEnv("OMPI_MCA_mtl", "ofi")}, nil},
	{"the user's file over it", "", changes{debianMPI, with("root/.openmpi/mca-params.conf", "mtl=ofi")}, nil},
	{"that saved on Windows", "", changes{debianMPI, with("root/.openmpi/mca-params.conf", "mtl=ofi\r\n")}, []string{mpiOnTCP + "Unix line ends"}},
	{"AWS's Open MPI before it", "", changes{debianMPI, awsMPI}, nil},
	{"that one's own file", "", changes{debianMPI, awsMPI, with("opt/amazon/openmpi/etc/openmpi-mca-params.conf", "pml=ob1")}, []string{mpiOnTCP + "pml=ob1"}},
	{"its file without mpirun", "", changes{debianMPI, without("usr/bin")}, nil},
	{"an MPI that only starts NCCL", "", changes{debianMPI, installed(libDir, newNCCL, ofiPlugin)}, nil},
}

// The values are those that ompi_info of Open MPI 4.1 shows for such lines.
func TestMCAParamsAreReadAsOpenMPIReadsThem(t *testing.T) {
	lines := []struct{ text, value string }{
		{"mtl=a", "a"}, {"mtl = b c ", "b c"}, {"  mtl\t=\tofi", "ofi"}, {"mtl = ofi\r", "ofi\r"}, {"\ufeffmtl = ofi", "ofi"}, {"mtl =", ""},
		{"mtl = ofi # why", "ofi # why"}, {`mtl = "ofi"`, `"ofi"`}, {"--mca mtl ofi", "ofi"},
	}
	comments := []string{"", "# mtl = x", "// mtl = y", "/*\nmtl = z\n*/", "# /*"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var file []string
		want := map[string]string{}
		for range random.IntN(4) {
			line := lines[random.IntN(len(lines))]
			file, want["mtl"] = append(file, line.text, comments[random.IntN(len(comments))]), line.value
		}
		if got := maps.Collect(mcaParams(strings.Join(file, "\n"))); !maps.Equal(got, want) {
			t.Fatalf("%q gives %q, want %q", file, got, want)
		}
	}
}
