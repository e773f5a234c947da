package bench

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// apiCounter stands between one driver and the API server, whose own metrics do not say who asked.
type apiCounter struct {
	// env makes a driver use it.
	env           []string
	reads, writes atomic.Int64
}

// countRequests must be called before the driver starts, so that it outlasts the driver's watches.
func (b *bench) countRequests(t *testing.T) *apiCounter {
	counter := &apiCounter{}
	proxy := httputil.NewSingleHostReverseProxy(get(url.Parse(b.Config.Host))(t))
	proxy.Transport, proxy.FlushInterval = get(rest.TransportFor(b.Config))(t), -1
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			counter.reads.Add(1)
		} else {
			counter.writes.Add(1)
		}
		proxy.ServeHTTP(w, r)
	}))
	// TLS and HTTP/2 are part of a driver's memory and idle work.
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)

	config := get(clientcmd.LoadFromFile(lab.Kubeconfig))(t)
	current := config.Contexts[config.CurrentContext]
	config.Clusters[current.Cluster] = &clientcmdapi.Cluster{Server: server.URL, CertificateAuthorityData: get(cert.EncodeCertificates(server.Certificate()))(t)}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	testkit.Must(t, clientcmd.WriteToFile(*config, path))
	counter.env = []string{"KUBECONFIG=" + path}
	return counter
}

// reset forgets a driver's start, in which it must have published through the counter.
func (c *apiCounter) reset(t *testing.T, d *driver) {
	if c.reads.Store(0); c.writes.Swap(0) == 0 {
		t.Fatalf("%s does not take its API server from $KUBECONFIG", d.name)
	}
}
