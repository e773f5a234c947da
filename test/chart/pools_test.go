package chart_test

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

const threePools = `
shares: 2
pools:
  - {name: ib, include: [type=infiniband], extendedResourceName: rdma/ib, shares: 63, allCards: true, config: {memlock: 68719476736}}
  - {name: "200", include: [rateGbps=200], extendedResourceName: example.com/slow}
  - {name: rest, shares: 1}
`

func controllerArgs(t *testing.T, values string) []string {
	t.Helper()
	return objects[appsv1.Deployment](t, values, "controller-deployment.yaml")[0].Spec.Template.Spec.Containers[0].Args
}

func TestStatusAndTheControllerLearnThePools(t *testing.T) {
	want := api.Pools{
		{Name: "200", Resource: "example.com/slow", Shares: 2},
		{Name: "ib", Resource: "rdma/ib", Shares: 63, AllCards: true},
		{Name: "rest", Shares: 1},
	}
	if got := api.InstallOf(deviceClasses(t, threePools)).Named; !slices.Equal(got, want) {
		t.Errorf("the classes tell %+v", got)
	}
	counted, _ := want[1].Counted()
	args := controllerArgs(t, threePools)
	for _, arg := range []string{
		"--resource-names=rdma/hca,vpc.amazonaws.com/efa," + counted + ",example.com/slow",
		"--resource-shares=" + counted + "=1,example.com/slow=2",
	} {
		if !slices.Contains(args, arg) {
			t.Errorf("%s is not among %q", arg, args)
		}
	}
}

func TestAPoolServesLimitsThroughDRAOnlyInThatMode(t *testing.T) {
	for mode, want := range map[string]bool{"both": false, "dra": true} {
		class := deviceClasses(t, "{api: "+mode+", pools: [{name: ib, extendedResourceName: rdma/ib}]}")["ib.fabricwire.io"]
		if got := class.Spec.ExtendedResourceName != nil; got != want {
			t.Errorf("under api: %s the class has an extendedResourceName: %v", mode, got)
		}
	}
}

func TestAnotherChoiceOfCardsRestartsTheDriver(t *testing.T) {
	before := driverPod(t, "")
	for _, values := range []string{"pools: [{name: a}]", "devices: {byNodeLabel: [{nodeSelector: {a: b}, include: [type=efa]}]}"} {
		if reflect.DeepEqual(before, driverPod(t, values)) {
			t.Errorf("with %s the pod template is the same", values)
		}
	}
}

func TestValuesOfAnOlderChartStillRender(t *testing.T) {
	// So they are after helm upgrade --reuse-values.
	if out, err := render(t, "{devices: null, pools: null, controller: {verify: null}}"); err != nil {
		t.Error(out)
	}
}

func TestTheChartAndTheDriverRefuseTheSameSelectors(t *testing.T) {
	exclude := func(selectors ...string) (string, error) {
		list, err := json.Marshal(selectors)
		testkit.Must(t, err)
		return render(t, "devices: {exclude: "+string(list)+"}")
	}
	good := []string{"type=InfiniBand , ibName = mlx5_[!0-3]?", "type=inf*;pciBusID=0000:3b:*\nnumaNode=0", "pciAddress=3b:*", "dra.net/pciDevice=Elastic Fabric*"}
	for _, name := range selection.Attributes() {
		good = append(good, name+"=*")
	}
	_, err := selection.Parse(good...)
	if out, renderErr := exclude(good...); err != nil || renderErr != nil {
		t.Errorf("the driver says %v, and the chart %.300s", err, out)
	}
	for bad, want := range map[string]string{
		"ibname=mlx5_0":      "choose from " + strings.Join(selection.Attributes(), ", ") + "\n",
		"index=0":            `unknown attribute "index"`,
		"pciVendor=15b3":     `unknown attribute "pciVendor"`,
		"mlx5_0":             "is not ATTRIBUTE=GLOB",
		"ibName=":            "is not ATTRIBUTE=GLOB",
		"ibName=a,b":         `"b" is not ATTRIBUTE=GLOB`,
		"type!=efa":          "is not ATTRIBUTE=GLOB",
		"type==efa":          "is not ATTRIBUTE=GLOB",
		`type="efa"`:         "is not ATTRIBUTE=GLOB",
		"ibName=mlx5_[0":     "is not ATTRIBUTE=GLOB",
		"type=ib":            "type is one of efa, infiniband, roce, iwarp, other",
		"pciFunction=vf":     "pciFunction is one of physical, virtual, sub",
		"type=efa,rate=400":  `unknown attribute "rate"`,
		"ibName=mlx5_{0..3}": "is not ATTRIBUTE=GLOB",
	} {
		_, err := selection.Parse(bad)
		if out, _ := exclude("type=efa", bad); err == nil || !strings.Contains(out, "devices.exclude[1]: ") || !strings.Contains(out, want) {
			t.Errorf("of %s the driver says %v, and the chart %.600s", bad, err, out)
		}
	}
}

func TestBadPoolsAreRefusedByName(t *testing.T) {
	for values, want := range map[string]string{
		`devices: {exclude: "type=efa"}`:                                            "/devices/exclude",
		`devices: {include: [""]}`:                                                  "devices.include[0]",
		`devices: {byNodeLabel: [{exclude: [type=efa]}]}`:                           "nodeSelector",
		`devices: {byNodeLabel: [{nodeSelector: {gpu: true}}]}`:                     "/nodeSelector/gpu",
		`devices: {byNodeLabel: [{nodeSelector: {a: b}, include: [a=b]}]}`:          "devices.byNodeLabel[0].include[0]: unknown attribute",
		`pools: [{name: IB}]`:                                                       "/pools/0/name",
		`pools: [{name: rdma}]`:                                                     "belong to deviceClasses",
		`pools: [{name: no-umad}]`:                                                  "belong to deviceClasses",
		`pools: [{name: a, include: [type=efa]}, {name: a}]`:                        `pools[1].name: there is already a pool "a"`,
		`pools: [{name: a}, {name: b}]`:                                             `the pool "a" before it takes them all`,
		`pools: [{name: a, exclude: [typ=efa]}]`:                                    "pools[0].exclude[0]: unknown attribute",
		`pools: [{name: a, shares: 0}]`:                                             "/pools/0/shares",
		`pools: [{name: a, extendedResourceName: ib}]`:                              "/pools/0/extendedResourceName",
		`pools: [{name: a, extendedResourceName: kubernetes.io/ib}]`:                "is reserved",
		`pools: [{name: a, extendedResourceName: rdma/hca}]`:                        "deviceClasses.rdma has rdma/hca too",
		`pools: [{name: a, allCards: true}]`:                                        "needs an extendedResourceName",
		`pools: [{name: a, config: {umad: true}}]`:                                  "umad",
		`pools: [{name: a, config: {mountProfiles: [absent]}}]`:                     `pools[0].config.mountProfiles names "absent"`,
		`{api: dra, pools: [{name: a, extendedResourceName: a/b, allCards: true}]}`: "needs api: both or device-plugin",
	} {
		if out, err := render(t, values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: want an error with %s, got %v: %.300s", values, want, err, out)
		}
	}
}

func TestAPoolIsEnoughForTheDevicePlugin(t *testing.T) {
	if out, err := render(t, "{api: device-plugin, pools: [{name: ib, extendedResourceName: rdma/hca}], "+noResourceNames+"}"); err != nil {
		t.Error(out)
	}
}
