// Package multus gives a lab the real Multus, and reads the recipes in deploy/examples/multus.
package multus

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"strings"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

//go:embed multus.yaml
var manifest string

const (
	// PluginDir is where Multus looks for the CNI plugins that the kit lacks.
	PluginDir = "/opt/cni/bin"
	// Disable is the script that undoes that of Install. Multus's pods must have gone.
	Disable = "rm " + configFile

	configDir = "/var/lib/lab/cni"
	// The runtime takes the first file in its directory.
	configFile = configDir + "/00-multus.conf"
)

// Prepare is lab.Prepare with Multus, macvlan, ipvlan and host-device among the CNI plugins.
func Prepare(ctx context.Context, opts lab.Options) (lab.Kit, error) {
	kit, err := lab.Prepare(ctx, opts)
	if err != nil {
		return kit, err
	}
	kit.CNI, err = lab.Tool(ctx, "multus")
	return kit, err
}

// Install adds Multus's API and account to the cluster. It returns the script that makes a node start its next pods through Multus.
func Install(t lab.T, l *lab.Lab) (enable string) {
	t.Helper()
	l.Apply(t, "kube-system", manifest)
	l.WaitFor(t, "Multus's API", func() error {
		_, err := l.Try(t, "", "kubectl", "get", "network-attachment-definitions")
		return err
	})
	kubeconfig, err := os.ReadFile(l.KubeconfigFor(t, "kube-system", "multus"))
	testkit.Must(t, err)
	return fmt.Sprintf(enableScript, strings.ReplaceAll(string(kubeconfig), "//127.0.0.1:", "//"+lab.NodeIP+":"))
}

// containerd reloads its configuration when a file is written, and not when one is moved in.
// Given the lab's network as a path in clusterNetwork, Multus 4.3.0 drops its address ranges when it deletes a sandbox.
const enableScript = `cat > /var/lib/lab/multus.kubeconfig <<'END'
%s
END
cat > ` + configFile + ` <<END
{
  "cniVersion": "1.0.0", "name": "multus", "type": "multus", "binDir": "` + PluginDir + `",
  "kubeconfig": "/var/lib/lab/multus.kubeconfig", "delegates": [$(cat ` + configDir + `/lab.conflist)]
}
END
`
