package pools

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

const example = `# Compute beside storage.
devices:
  include: [type=infiniband]
  exclude: ["ibName=mlx5_an*"]
  byNodeLabel:
    - {nodeSelector: {kind: roce}, include: []}
    - {nodeSelector: {gpu: true}, exclude: [ibName=mlx5_0]}
pools:
  - name: storage
    nodeSelector: {kind: roce}
  - name: fast
    include: [rateGbps=400]
    exclude: [ibName=mlx5_9]
    extendedResourceName: rdma/ib
    shares: 63
    allCards: true
    config: {memlock: 1048576, mountProfiles: [libs]}
  - {name: slow, include: [rateGbps=100]}
`

func planOf(text string) (Plan, error) {
	file, err := parse(strings.NewReader(text))
	if err != nil {
		return Plan{}, err
	}
	plan, err := file.Extend(Defaults(api.Defaults(), 1, nil))
	if err != nil {
		return plan, err
	}
	return plan, file.Settle(plan, grant.Policy{Memlock: grant.Unlimited, Profiles: map[string][]cdi.Mount{"libs": {{HostPath: "/opt", ContainerPath: "/opt"}}}})
}

func cardOf(name string, kind device.Type, rate float64) device.Device {
	d := device.Device{Name: name, IBName: name, Type: kind, RateGbps: rate, Ports: []device.Port{{State: "ACTIVE"}}}
	if rate == 0 {
		d.Ports[0].State = "DOWN"
	}
	return d
}

func TestEachCardIsInOnePool(t *testing.T) {
	plan, err := planOf(example)
	testkit.Must(t, err)
	if fast := plan.Pools[1]; fast.Pool != (api.Pool{Name: "fast", Resource: "rdma/ib", Shares: 63, AllCards: true}) ||
		fast.Terms.Memlock != 1<<20 || len(fast.Terms.Mounts) != 1 || plan.Pools[2].Terms.Memlock != grant.Unlimited {
		t.Errorf("the pools are %+v", plan.Pools)
	}
	roce := map[string]string{"kind": "roce", "gpu": "true"}
	for _, c := range []struct {
		card       device.Device
		node       map[string]string
		last, want string
	}{
		{cardOf("mlx5_0", device.InfiniBand, 400), nil, "slow", "fast"},
		{cardOf("mlx5_9", device.InfiniBand, 400), nil, "", "rdma"},
		{cardOf("mlx5_0", device.InfiniBand, 0), nil, "slow", "slow"},
		{cardOf("mlx5_0", device.InfiniBand, 0), nil, "rdma", "rdma"},
		{cardOf("mlx5_0", device.InfiniBand, 0), nil, "", "fast"},
		{cardOf("mlx5_0", device.RoCE, 400), nil, "", "excluded"},
		{cardOf("mlx5_0", device.RoCE, 400), roce, "", "storage"},
		{cardOf("mlx5_an0", device.RoCE, 400), roce, "", "excluded"},
		{cardOf("mlx5_0", device.InfiniBand, 400), map[string]string{"gpu": "true"}, "", "excluded"},
		{cardOf("neuron-0", device.Neuron, 1), roce, "", "neuron"},
	} {
		got := plan.PoolOf(c.card, c.node, c.last).Name
		if plan.CardsOn(c.node).Excludes(c.card) {
			got = "excluded"
		}
		if got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	want, err := planOf(example)
	testkit.Must(t, err)
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(example, "\n", "\r\n"),
		"---\n---\n" + strings.Replace(example, "pools:", "---\npools:", 1) + "---\n{\"devices\": {}, \"pools\": null}\n",
	} {
		if got, err := planOf(text); err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestABadFileIsRefusedWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"pool: []":                                           "field pool not found",
		"devices: {include: [typ=efa]}":                      `devices: include: unknown attribute "typ"`,
		"devices: {byNodeLabel: [{include: []}]}":            "byNodeLabel[0]: it has no nodeSelector",
		"pools: [{name: a, nodeSelector: {a b: c}}]":         "nodeSelector",
		"pools: [{}]":                                        "a pool's name has",
		"pools: [{name: umad}]":                              "choose another",
		"pools: [{name: a}, {name: a}]":                      "defined twice",
		"pools: [{name: a, shares: 0}]":                      "from 1 to 1024",
		"pools: [{name: a, allCards: true}]":                 "needs an extendedResourceName",
		"pools: [{name: a, extendedResourceName: ib}]":       "not an extended resource name",
		"pools: [{name: a, extendedResourceName: rdma/hca}]": "the pool rdma has the resource rdma/hca too",
		"pools: [{name: a, config: {umad: true}}]":           "field umad not found",
		"pools: [{name: a, config: {mountProfiles: [x]}}]":   `unknown mount profile "x"`,
		"pools: [" + strings.Repeat("{},", maxPools+1) + "]": "at most 64",
		strings.Repeat("#", 1<<20+1):                         "over 1 MiB",
	} {
		if _, err := planOf(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func TestAnyFileThatIsAcceptedGivesEachCardAPool(t *testing.T) {
	random, accepted := rand.New(rand.NewPCG(1, 2)), 0
	for range 2000 {
		text := []byte(example)
		for range 1 + random.IntN(3) {
			text[random.IntN(len(text))] = example[random.IntN(len(example))]
		}
		plan, err := planOf(string(text))
		if err != nil {
			continue
		}
		accepted++
		if pool := plan.PoolOf(cardOf("mlx5_0", device.InfiniBand, 400), nil, ""); pool.Name == "" || pool.Shares < 1 {
			t.Fatalf("%q gives %+v", text, pool)
		}
	}
	if accepted == 0 {
		t.Error("no file was accepted")
	}
}
