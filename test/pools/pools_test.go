// Package pools tests, on one cluster of mixed machines, what an administrator does with their own cards:
// choose them, put them into pools, cordon them, and learn the true cause of a fault.
package pools

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

var options = lab.KubernetesFlag()

// The pools of the manual's values, that of byLabel, and the default ones.
var (
	ib       = api.Pool{Name: "ib", Resource: "rdma/ib", Shares: 63}
	storage  = api.Pool{Name: "storage", Resource: "example.com/storage", Shares: 4}
	compute  = api.Pool{Name: "compute", Resource: "example.com/compute"}
	lossless = api.Pool{Name: "lossless"}
	efa      = api.Pool{Name: "efa", Resource: string(lab.EFAResource)}
	rdma     = api.Pool{Name: "rdma", Resource: "rdma/hca"}
)

// storageMemlock takes the place of the manual's 64Gi, which a lab may be unable to set.
const storageMemlock = 2 << 20

// manual holds the YAML that the docs show for choosing cards and for pools.
type manual struct{ devices, pools, pod, quota, allCards string }

func readManual(t *testing.T, l *lab.Lab) manual {
	// block returns the page's first YAML block that has the text.
	block := func(page, text string) string {
		content, err := os.ReadFile(filepath.Join(l.Kit.Repository, page))
		testkit.Must(t, err)
		for _, match := range regexp.MustCompile("(?ms)^```yaml\n(.*?)^```").FindAllStringSubmatch(string(content), -1) {
			if strings.Contains(match[1], text) {
				return match[1]
			}
		}
		t.Fatalf("%s has no YAML block with %q", page, text)
		return ""
	}
	return manual{
		devices:  block("docs/install.md", "byNodeLabel:"),
		pools:    strings.Replace(block("docs/install.md", "pools:"), "64Gi", "2Mi", 1),
		pod:      block("docs/cards.md", "compute.fabricwire.io"),
		quota:    block("docs/queues.md", "compute.fabricwire.io"),
		allCards: block("docs/migration.md", "allCards:"),
	}
}

// byLabel is a pool that only some nodes have.
const byLabel = "pools:\n  - {name: lossless, nodeSelector: {" + losslessLabel + ": \"true\"}}\n"

const losslessLabel = "example.com/lossless"

func (m manual) values(t *testing.T, more ...string) []string {
	pools := byLabel + strings.ReplaceAll(m.allCards+m.pools, "pools:\n", "")
	if !lab.Full() {
		more = append(more, "takeoverDelay: 5s")
	}
	return slices.Concat([]string{lab.DefaultValues(t), m.devices, pools}, more)
}

func TestPools(t *testing.T) {
	opts := options(t)
	opts.Machine = "azure-nd"
	lab.Run(t, opts, func(t *testing.T, l *lab.Lab) {
		page := readManual(t, l)
		azure := nodeOf(t, l, l.Nodes()[0], opts.Machine)
		add := func(name, machine string) node { return nodeOf(t, l, l.AddNode(t, name, machine), machine) }
		pooled, links := add("pooled", "infiniband"), add("links", "infiniband")
		aws, sriov, ordinary := add("aws", "p4de.24xlarge"), add("sriov", "sriov"), addOrdinaryHost(t, l)
		for n, cards := range map[*lab.Node]string{azure.Node: "8", pooled.Node: "12", links.Node: "12", aws.Node: "4"} {
			n.Label(t, api.ExpectedLabel, cards)
		}
		l.LoadExampleImage(t)
		old := startSharedPlugin(t, azure)
		l.Install(t, page.values(t)...)

		t.Run("side by side", func(t *testing.T) {
			inOrder(t, "azure",
				step{"the move from the shared plugin", func(t *testing.T) { moveFrom(t, old, azure) }},
				step{"an excluded card is the host's", azure.excludedCardIsTheHosts},
				step{"a rail that is down is missed", azure.railDown})
			inOrder(t, "pooled",
				step{"each pool follows its own first holder", func(t *testing.T) { pooled.turnsByPool(t, page) }},
				step{"the quota is tight", func(t *testing.T) { pooled.quota(t, page) }},
				step{"claims are spread", pooled.claimsAreSpread})
			inOrder(t, "aws",
				step{"a cordon under limits", aws.cordonUnderLimits},
				step{"a cordon under claims", aws.cordonUnderClaims},
				step{"a node cannot lift its cordon", aws.cannotLiftItsCordon},
				step{"a cordon outlasts the node's state", aws.cordonOutlastsState})
			inOrder(t, "links",
				step{"degraded links are reported", links.degradedLinksAreReported},
				step{"errors that rise", links.risingErrors})
			inOrder(t, "sriov",
				step{"a label chooses a pool, in which template keeps to one fabric", sriov.templateKeepsToOneFabric},
				step{"a label chooses cards", sriov.labelChoosesCards},
				step{"a virtual function is down", sriov.virtualFunctionDown},
				step{"fewer virtual functions", sriov.fewerVirtualFunctions})
			inOrder(t, "ordinary",
				step{"a spare port", ordinary.sparePort},
				step{"a missing module", ordinary.missingModule},
				step{"a bond is formed", ordinary.bondIsFormed},
				step{"switchdev", ordinary.switchdev})
		})

		withhold := "devices: {withholdDegraded: true}"
		l.Install(t, page.values(t, withhold)...)
		t.Run("after an upgrade", func(t *testing.T) {
			inOrder(t, "links", step{"degraded links are withheld", links.degradedLinksAreWithheld})
			inOrder(t, "aws", step{"uncordon", aws.uncordon})
		})
		t.Run("the gate's pods are restricted", func(t *testing.T) { gateIsConfined(t, l, page.values(t, withhold)) })
		if lab.Full() {
			t.Run("other machines", func(t *testing.T) {
				add("p5en", "p5en.48xlarge").offers(t, efa, lab.Offer{Claims: 16, Limits: 16})
				bond := add("bond", "bond")
				bond.offers(t, rdma, lab.Offer{Claims: 1, Limits: 1})
				bond.isSound(t, 1)
			})
			t.Run("a cordon where there are no slices", func(t *testing.T) {
				l.Install(t, page.values(t, "api: device-plugin")...)
				pooled.cordonWithoutSlices(t)
			})
		}
	})
}

type step struct {
	name string
	run  func(*testing.T)
}

// inOrder runs the steps of one node, beside those of the others.
func inOrder(t *testing.T, name string, steps ...step) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		for _, s := range steps {
			t.Run(s.name, s.run)
		}
	})
}
