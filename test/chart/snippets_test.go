package chart_test

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/test/lab"
)

func TestContainerdReadsItsSnippet(t *testing.T) {
	nriOn := regexp.MustCompile(`io.containerd.nri.v1.nri.\]\s+disable = false`)
	for module, cdiOn := range map[string]string{"containerd-1.7": "enable_cdi = true", "containerd-2": "'/var/run/cdi'"} {
		out, err := tool(t, module, "containerd", "--config", deploy+"containerd/"+module+".toml", "config", "dump").CombinedOutput()
		if err != nil || !strings.Contains(string(out), cdiOn) || !nriOn.Match(out) || strings.Contains(string(out), "unknown key") {
			t.Errorf("%s: CDI and NRI are not both on: %v\n%s", module, err, out)
		}
	}
}

// To start quickly, labs assemble the driver's image themselves.
func TestLabImageIsLaidOutAsTheDockerfileSays(t *testing.T) {
	dockerfile, err := os.ReadFile("../../Dockerfile")
	if err != nil {
		t.Fatal(err)
	}
	image := lab.Kit{}.Driver()
	entrypoint, err := json.Marshal(image.Entrypoint)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"\nFROM scratch\n", "\nUSER " + image.User + "\n", "\nENTRYPOINT " + string(entrypoint) + "\n",
		"setcap cap_dac_override+p /image" + image.Entrypoint[0],
	} {
		if !strings.Contains(string(dockerfile), want) {
			t.Errorf("the Dockerfile lacks %q", want)
		}
	}
}
