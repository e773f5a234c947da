package doctor

import (
	"io"
	"io/fs"
	"slices"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/instancetype"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/terminal"
)

// Layer is a group of checks. Each rests on those before it.
type Layer string

// The layers, from the bottom up.
const (
	hardwareLayer Layer = "hardware"
	hostLayer     Layer = "host"
	runtimeLayer  Layer = "runtime"
	NetworkLayer  Layer = "network"
)

// NodeLayers are the layers that a node's own files tell of.
var NodeLayers = []Layer{hardwareLayer, hostLayer, runtimeLayer}

// Report is the outcome of checking some layers.
type Report struct {
	Layers []Layer `json:"layers"`
	// FirstBroken is the lowest layer with an error.
	FirstBroken Layer            `json:"firstBrokenLayer,omitempty"`
	Findings    []LayeredFinding `json:"findings"`
}

// LayeredFinding is a finding and the layer that it came from.
type LayeredFinding struct {
	finding.Finding
	Layer Layer `json:"layer"`
}

// Node checks those of [NodeLayers] that are in layers.
func Node(fsys fs.FS, setup Setup, layers []Layer) (Report, error) {
	report := Report{Findings: []LayeredFinding{}}
	if len(layers) == 0 {
		return report, nil
	}
	s, err := scan(fsys, setup)
	if err != nil {
		return report, err
	}
	if slices.Contains(layers, hardwareLayer) {
		want := Expectation{Devices: setup.Expect, InstanceType: instancetype.Of(fsys)}
		alive := health.SkipDead(device.FromFS(fsys), s)
		report.Add(hardwareLayer, slices.Concat(Hardware(alive, want), degradedLinks(fsys, alive, setup.Pools), neuronFaults(s, setup.Neuron)))
	}
	if slices.Contains(layers, hostLayer) {
		report.Add(hostLayer, setup.Views.explain(Host(fsys, s)))
	}
	if slices.Contains(layers, runtimeLayer) {
		report.Add(runtimeLayer, setup.Views.date(setup.Views.explain(judgeRuntime(fsys, s, setup))))
	}
	return report, nil
}

// MostDevices returns what --expect max stands for: the instance type's maximum of EFAs, or else all of the node's
// cards. Excluded and spare cards do not count.
func MostDevices(fsys fs.FS, setup Setup) (int, error) {
	s, err := scan(fsys, setup)
	s = s.Fabric()
	most, known := instancetype.MaxEFA(instancetype.Of(fsys))
	if !known {
		most = len(slices.DeleteFunc(s.Devices, func(d device.Device) bool { return d.Spare }))
	}
	for _, d := range s.Skipped {
		switch {
		case known && d.Type == device.EFA && d.Code == device.Excluded:
			most--
		case !known && d.Faulty():
			most++
		}
	}
	return max(most, 1), err
}

func scan(fsys fs.FS, setup Setup) (device.Snapshot, error) {
	host := device.FromFS(fsys)
	host.IncludeNeuron()
	setup.Cards.Apply(host)
	return host.Scan()
}

// Add appends the next layer up.
func (r *Report) Add(layer Layer, findings []finding.Finding) {
	r.Layers = append(r.Layers, layer)
	if r.FirstBroken == "" && finding.AnyError(findings) {
		r.FirstBroken = layer
	}
	for _, f := range findings {
		r.Findings = append(r.Findings, LayeredFinding{f, layer})
	}
}

// Print writes the report for a person.
func (r Report) Print(w io.Writer) error {
	page := terminal.NewPage(w)
	for _, layer := range r.Layers {
		var findings []finding.Finding
		for _, f := range r.Findings {
			if f.Layer == layer {
				findings = append(findings, f.Finding)
			}
		}
		finding.Section(page, string(layer), findings)
	}
	if r.FirstBroken != "" {
		page.Line()
		page.Line(terminal.Text("The first broken layer is "), terminal.Bad.Of(string(r.FirstBroken)), terminal.Text("."))
	}
	return page.Flush()
}
