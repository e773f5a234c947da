package main

import (
	"flag"
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
)

// kubeFlags say which cluster a command talks to.
type kubeFlags struct{ kubeconfig, context, driverName string }

func (k *kubeFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&k.kubeconfig, "kubeconfig", "", "kubeconfig `file`; by default kubectl's, or the pod's service account")
	flags.StringVar(&k.driverName, "driver-name", "fabricwire.io", "`name` of the DRA driver")
	logging := flag.NewFlagSet("", flag.ContinueOnError)
	klog.InitFlags(logging)
	flags.AddGoFlag(logging.Lookup("v"))
}

func (k *kubeFlags) config() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = k.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: k.context})
}

func (k *kubeFlags) client() (kubernetes.Interface, error) {
	config, err := k.config().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no cluster is configured; give --kubeconfig or set %s", clientcmd.RecommendedConfigPathEnvVar)
	}
	if err != nil {
		return nil, fmt.Errorf("load the cluster's configuration: %w", err)
	}
	// Each prepare reads its claim, so a client-side limit would queue pod starts.
	// The API server's priority and fairness still applies.
	config.QPS = -1
	config.ContentType = runtime.ContentTypeProtobuf
	config.UserAgent = "fabricwire/" + version
	return kubernetes.NewForConfig(config)
}
