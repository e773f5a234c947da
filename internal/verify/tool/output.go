package tool

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Figures are what a run measured. Each is 0 if the step does not measure it.
type Figures struct {
	// Gbps is for each direction.
	Gbps float64 `json:"gbps,omitempty"`
	// Micros is the time of one message, one way.
	Micros float64 `json:"micros,omitempty"`
}

// ErrCorrupt is for data that arrived with other contents than it was sent with.
var ErrCorrupt = errors.New("the data arrived corrupt")

// Read finds the figures in a program's output. It fails unless that shows the whole run, since
// these programs exit 0 after skipping a size, and ibv_rc_pingpong even after finding bad data.
func (r Run) Read(output string) (Figures, error) {
	if strings.Contains(output, "Error at iteration") || strings.Contains(output, "invalid data in page") {
		return Figures{}, ErrCorrupt
	}
	var f Figures
	switch r.Step {
	case FabricData:
		f.Micros = fabricTimes(output)["4k"]
	case FabricSpeed:
		// The first size also pays for the handshake.
		times := fabricTimes(output)
		if small := min(times["64"], times["256"], times["1k"]); small > 0 && times["1m"] > 0 {
			f = Figures{Gbps: 8 * largestSize / times["1m"] / 1000, Micros: small}
		}
	case VerbsData:
		for line := range strings.Lines(output) {
			if words := strings.Fields(line); len(words) == 8 && words[0] == strconv.Itoa(r.Iterations) && words[7] == "usec/iter" {
				f.Micros = positive(words[6]) / 2
			}
		}
	case VerbsBandwidth:
		f.Gbps = bareNumber(output) / 2 // perftest adds both directions
	case VerbsLatency:
		f.Micros = bareNumber(output)
	}
	if f == (Figures{}) {
		return f, fmt.Errorf("%s gave no result", r.Step.Program())
	}
	return f, nil
}

// fabricTimes returns fi_pingpong's usec/xfer for each size whose messages were all acknowledged.
func fabricTimes(output string) map[string]float64 {
	times := map[string]float64{}
	for line := range strings.Lines(output) {
		if words := strings.Fields(line); len(words) == 8 && words[2] == "="+words[1] {
			times[words[0]] = positive(words[6])
		}
	}
	return times
}

// bareNumber returns the last line that is only a number, as perftest prints it among its warnings.
func bareNumber(output string) float64 {
	for _, line := range slices.Backward(strings.Split(output, "\n")) {
		if number := positive(strings.TrimSpace(line)); number > 0 {
			return number
		}
	}
	return 0
}

// positive returns 0 for anything but a number that a clock could have given.
func positive(word string) float64 {
	number, err := strconv.ParseFloat(word, 64)
	if err != nil || math.IsNaN(number) || number < 1e-6 || number > 1e12 {
		return 0
	}
	return number
}
