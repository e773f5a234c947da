package lab

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

const (
	serviceIP = "10.96.0.1"

	certFile            = stateDir + "/tls.crt"
	keyFile             = stateDir + "/tls.key"
	signingKeyFile      = stateDir + "/service-accounts.key"
	tokenFile           = stateDir + "/tokens.csv"
	kubeletKubeconfig   = stateDir + "/kubelet.kubeconfig"
	schedulerKubeconfig = stateDir + "/scheduler.kubeconfig"
)

func (l *Lab) startAPIServer(t T) {
	t.Helper()
	if _, err := os.Stat(tokenFile); err != nil {
		writeCredentials(t)
	}
	var err error
	l.Config, err = clientcmd.BuildConfigFromFlags("", Kubeconfig)
	testkit.Must(t, err)
	l.Config.QPS = -1
	l.Client, err = kubernetes.NewForConfig(l.Config)
	testkit.Must(t, err)
	l.dynamic, err = dynamic.NewForConfig(l.Config)
	testkit.Must(t, err)

	l.Etcd = l.first.startComponent(t, nil, "etcd", "--data-dir="+stateDir+"/etcd", "--log-level=warn",
		"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379",
		"--listen-peer-urls=http://127.0.0.1:2380")
	ready := func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		return l.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	}
	l.APIServer = l.first.startComponent(t, ready, append([]string{"kube-apiserver", l.featureGates(),
		"--etcd-servers=http://127.0.0.1:2379",
		"--advertise-address=" + NodeIP, "--secure-port=443", "--service-cluster-ip-range=10.96.0.0/24",
		"--tls-cert-file=" + certFile, "--tls-private-key-file=" + keyFile, "--token-auth-file=" + tokenFile,
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + signingKeyFile, "--service-account-signing-key-file=" + signingKeyFile,
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction",
		// Only the node lifecycle controller, which is off, would take the not-ready taint away again.
		"--disable-admission-plugins=TaintNodesByCondition",
		"--kubelet-preferred-address-types=InternalIP", "--allow-privileged",
		fmt.Sprint("--enable-priority-and-fairness=", l.Options.PriorityAndFairness),
	}, l.auditFlags(t)...)...)
}

func (l *Lab) startControllers(t T) {
	t.Helper()
	l.APIServer.awaitReady(t)
	shared := []string{l.featureGates(), "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500"}
	l.Scheduler = l.first.startComponent(t, nil, append([]string{"kube-scheduler", "--kubeconfig=" + schedulerKubeconfig}, shared...)...)
	l.ControllerManager = l.first.startComponent(t, nil, append([]string{
		"kube-controller-manager", "--kubeconfig=" + Kubeconfig, "--root-ca-file=" + certFile,
		"--service-account-private-key-file=" + signingKeyFile, "--flex-volume-plugin-dir=" + stateDir + "/volume-plugins",
		// Nodes without a kubelet, and a kubelet that a busy machine starves, would be marked unreachable.
		"--controllers=*,-node-lifecycle-controller",
		"--controllers=-kube-apiserver-serving-clustertrustbundle-publisher-controller", // It rejects a self-signed certificate.
	}, shared...)...)
}

func (l *Lab) featureGates(more ...string) string {
	return "--feature-gates=" + strings.Join(append(more, l.Options.FeatureGates...), ",")
}

func writeCredentials(t T) {
	t.Helper()
	addresses := []net.IP{net.ParseIP(NodeIP), net.ParseIP(serviceIP)}
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", addresses, []string{"kubernetes.default.svc"})
	testkit.Must(t, err)
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	testkit.Must(t, err)
	testkit.Must(t, writeFile(certFile, certificate))
	testkit.Must(t, writeFile(keyFile, key))
	testkit.Must(t, writeFile(signingKeyFile, signingKey))

	var tokens []byte
	for _, user := range []struct{ name, group, kubeconfig string }{
		{"admin", "system:masters", Kubeconfig},
		{"system:kube-scheduler", "system:authenticated", schedulerKubeconfig},
		{"system:node:" + NodeName, "system:nodes", kubeletKubeconfig},
	} {
		token := rand.Text()
		tokens = fmt.Appendf(tokens, "%s,%s,%[2]s,%s\n", token, user.name, user.group)
		writeKubeconfig(t, user.kubeconfig, token)
	}
	testkit.Must(t, writeFile(tokenFile, tokens))
}

func writeKubeconfig(t T, path, token string) {
	t.Helper()
	authority, err := os.ReadFile(certFile)
	testkit.Must(t, err)
	testkit.Must(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"lab": {Server: "https://127.0.0.1:443", CertificateAuthorityData: authority}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"lab": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
		CurrentContext: "lab",
	}, path))
}

// writeKubeconfig gives an added node's kubelet its identity. The API server reads its tokens only at its start, so
// the kubelet impersonates the node, which the Node authorizer and NodeRestriction treat like the node itself.
func (n *Node) writeKubeconfig(t T) {
	t.Helper()
	config, err := clientcmd.LoadFromFile(Kubeconfig)
	testkit.Must(t, err)
	config.Clusters["lab"].Server = "https://" + NodeIP + ":443"
	user := config.AuthInfos["lab"]
	user.Impersonate, user.ImpersonateGroups = "system:node:"+n.Name, []string{"system:nodes"}
	testkit.Must(t, clientcmd.WriteToFile(*config, n.Path(kubeletKubeconfig)))
}

// KubeconfigFor returns the path of a kubeconfig for a service account. tokenFlags go to `kubectl create token`.
func (l *Lab) KubeconfigFor(t T, namespace, serviceAccount string, tokenFlags ...string) string {
	t.Helper()
	token := l.Kubectl(t, append([]string{"create", "token", "--namespace", namespace, serviceAccount}, tokenFlags...)...)
	path := fmt.Sprintf("%s/%s-%s.kubeconfig", stateDir, serviceAccount, rand.Text()[:8])
	writeKubeconfig(t, path, strings.TrimSpace(token))
	return path
}
