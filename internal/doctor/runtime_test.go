package doctor_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
)

const (
	claimSpec = "run/cdi/fabricwire.io_claim_u.json"
	awsSocket = "var/lib/kubelet/device-plugins/aws-efa-device-plugin.sock"
)

func cdiSpec(kind, name string, uverbs, minor int) string {
	return fmt.Sprintf(`{"cdiVersion":"0.5.0","kind":%q,"devices":[{"name":%q,"containerEdits":{"deviceNodes":[{"path":"/dev/infiniband/uverbs%d","major":231,"minor":%d}]}}]}`,
		kind, name, uverbs, minor)
}

func says(r *doctor.Readiness) func(*doctor.Setup) {
	return func(s *doctor.Setup) { s.Readiness = r }
}

var runtimeScenarios = []scenario{
	{name: "driver's socket is dead", files: files{driverSocket: ""}, want: []string{"error driver-not-running"}},
	{name: "hashed registration socket", files: files{driverSocket: "", "var/lib/kubelet/plugins/fabricwire.io/dra-1a2b.sock": nodefs.LiveSocket}},
	{name: "no kubelet", files: files{"var/lib/kubelet": gone}, want: []string{"info not-checked: kubelet registration", "info not-checked: second allocator"}},
	{name: "driver not asked", setup: says(nil), want: []string{"info not-checked: kubectl exec"}},
	{name: "driver silent", setup: says(&doctor.Readiness{Message: "refused"}), want: []string{"info not-checked: refused"}},
	{
		name: "kubelet never connected", setup: says(&doctor.Readiness{Answered: true, Message: "the kubelet never connected at /x"}),
		want: []string{"error kubelet-not-registered: never connected at /x"},
	},
	{name: "nothing published", setup: says(&doctor.Readiness{Answered: true, Message: "devices are not published yet"}), want: []string{"error driver-not-ready"}},
	{
		name: "kubelet's root is elsewhere", files: files{"var/lib/kubelet/pods": gone, "var/lib/k0s/kubelet/pods/x": ""}, setup: says(nil),
		want: []string{"error kubelet-not-registered: paths.kubelet to /var/lib/k0s/kubelet"},
	},

	{name: "AWS's device plugin", files: files{awsSocket: nodefs.LiveSocket}, want: []string{"error second-allocator: EFA device plugin"}},
	{name: "DRANET", files: files{"var/lib/kubelet/plugins_registry/dra.net-reg.sock": nodefs.LiveSocket}, want: []string{"error second-allocator: DRANET"}},
	{name: "a dead socket is no conflict", files: files{awsSocket: ""}},

	{name: "current spec", files: files{claimSpec: cdiSpec("fabricwire.io/claim", "u_r_pci-0000-00-1f-0", 0, 192)}},
	{name: "old numbers", files: files{claimSpec: cdiSpec("fabricwire.io/claim", "u_r_pci-0000-00-1f-0", 0, 193)}, want: []string{"error stale-cdi-spec: now 231:192"}},
	{name: "vanished device", files: files{claimSpec: cdiSpec("fabricwire.io/claim", "x", 5, 197)}, want: []string{"error stale-cdi-spec: no usable device"}},
	{
		name: "swapped devices", machine: "p4d.24xlarge", files: files{claimSpec: cdiSpec("fabricwire.io/claim", "u_r_pci-0000-10-1b-0", 1, 193)},
		want: []string{"error stale-cdi-spec: now belongs to 0000:20:1b.0"},
	},
	{
		name: "swapped in a standalone spec", machine: "infiniband", files: files{"etc/cdi/rdma.yaml": cdiSpec("fabricwire.io/device", "mlx5_1", 11, 203)},
		want: []string{"error stale-cdi-spec: /etc/cdi/rdma.yaml"},
	},
	{name: "truncated spec", files: files{claimSpec: `{"kind":`}, want: []string{"error stale-cdi-spec: cannot be parsed"}},
	{name: "other vendors' specs", files: files{"run/cdi/a.json": cdiSpec("example.com/gpu", "x", 9, 9), "run/cdi/b.yaml": "{"}},
}

func TestAskDriver(t *testing.T) {
	for status, want := range map[int]doctor.Readiness{
		http.StatusOK:                 {Answered: true, Ready: true, Message: "words"},
		http.StatusServiceUnavailable: {Answered: true, Message: "words"},
		http.StatusNotFound:           {},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/readyz" {
				http.Error(w, "words", status)
			}
		}))
		got := *doctor.AskDriver(t.Context(), server.Listener.Addr().String())
		server.Close()
		if !got.Answered {
			got.Message = ""
		}
		if got != want {
			t.Errorf("status %d gives %+v, want %+v", status, got, want)
		}
	}
}
