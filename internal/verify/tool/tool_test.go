package tool

import (
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
)

const (
	heading = "bytes   #sent   #ack     total       time     MB/sec    usec/xfer   Mxfers/sec\n"
	// upToAPacket is all that efa-direct runs of the default sizes, after which fi_pingpong exits 0.
	upToAPacket = heading +
		"64      1k      =1k      125k        0.04s      3.20      20.00       0.05\n" +
		"256     1k      =1k      500k        0.03s     16.00      16.00       0.06\n" +
		"1k      1k      =1k      1.9m        0.03s     60.24      17.00       0.06\n" +
		"4k      1k      =1k      7.8m        0.04s    215.58      19.00       0.05\n"
	allSizes = upToAPacket +
		"64k     1k      =1k      125m        0.08s   1638.40      40.00       0.03\n" +
		"1m      1k      =1k      1.9g        0.26s   8000.00     131.072      0.01\n"
	verbsData = "  local address:  LID 0x0000, QPN 0x000011, PSN 0x5b1b3a, GID ::ffff:10.1.0.10\n" +
		"2097152 bytes in 0.00 seconds = 41943.04 Mbit/sec\n16 iters in 0.00 seconds = 25.00 usec/iter\n"
	frequencyWarning = "Conflicting CPU frequency values detected: 1500.000000 != 2800.000000. CPU Frequency is not max.\n"
)

func TestOnlyAWholeRunPasses(t *testing.T) {
	for name, c := range map[string]struct {
		step   Step
		output string
		want   Figures
	}{
		"checked data":          {FabricData, upToAPacket, Figures{Micros: 19}},
		"a size was skipped":    {FabricData, "", Figures{}},
		"messages were lost":    {FabricData, heading + "4k      32      +3       256k        0.04s    215.58      19.00       0.05\n", Figures{}},
		"all sizes":             {FabricSpeed, "libfabric:1:efa:warn: no huge pages\n" + allSizes, Figures{Gbps: 64, Micros: 16}},
		"only small sizes":      {FabricSpeed, upToAPacket, Figures{}},
		"verbs data":            {VerbsData, verbsData, Figures{Micros: 12.5}},
		"too few iterations":    {VerbsData, strings.Replace(verbsData, "16 iters", "1 iters", 1), Figures{}},
		"both directions":       {VerbsBandwidth, frequencyWarning + "760.500000\n", Figures{Gbps: 380.25}},
		"a clock that is wrong": {VerbsBandwidth, "inf\n", Figures{}},
		"latency":               {VerbsLatency, "1.850000\n" + frequencyWarning, Figures{Micros: 1.85}},
		"no latency":            {VerbsLatency, "-nan\n", Figures{}},
	} {
		got, err := Run{c.step, 16}.Read(c.output)
		if math.Abs(got.Gbps-c.want.Gbps) > 1e-9 || got.Micros != c.want.Micros || (err != nil) != (c.want == Figures{}) {
			t.Errorf("%s: got %+v and %v, want %+v", name, got, err, c.want)
		}
	}
}

func TestCorruptDataFailsWhateverElseIsPrinted(t *testing.T) {
	for step, output := range map[Step]string{FabricData: upToAPacket + "Error at iteration=3 size=4096 byte=17\n", VerbsData: verbsData + "invalid data in page 2\n"} {
		if _, err := (Run{step, 16}).Read(output); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%s: got %v", step, err)
		}
	}
}

func TestAnyOutputGivesAnErrorOrUsableFigures(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		words := strings.SplitAfter(allSizes+verbsData+"12.5\n", " ")
		for range random.IntN(40) {
			words[random.IntN(len(words))] = []string{"", "\n", "0 ", "-1 ", "1e999 ", "NaN ", "\xff ", "1e-300 "}[random.IntN(8)]
		}
		for _, step := range []Step{FabricData, FabricSpeed, VerbsData, VerbsBandwidth, VerbsLatency} {
			f, err := Run{step, 16}.Read(strings.Join(words, ""))
			if sum := f.Gbps + f.Micros; err == nil && (!(sum > 0) || math.IsInf(sum, 0) || f.Gbps < 0 || f.Micros < 0) {
				t.Fatalf("%s: got %+v from %q", step, f, words)
			}
		}
	}
}

func TestCountersMustShowAllTheData(t *testing.T) {
	speed, writes := Run{FabricSpeed, 4}, Run{VerbsBandwidth, 16}
	for name, c := range map[string]struct {
		run           Run
		before, after Counters
		want          Proof
	}{
		"sends":             {speed, Counters{"rx_bytes": 7}, Counters{"rx_bytes": 7 + 4<<20}, Carried},
		"reads":             {speed, Counters{"rx_bytes": 0, "rdma_read_bytes": 0}, Counters{"rx_bytes": 900, "rdma_read_bytes": 4 << 20}, Carried},
		"only a handshake":  {speed, Counters{"rx_bytes": 9 << 20}, Counters{"rx_bytes": 9<<20 + 900}, NotCarried},
		"a reset":           {speed, Counters{"rx_bytes": 9 << 20}, Counters{"rx_bytes": 0}, NotCarried},
		"unread beforehand": {speed, nil, Counters{"rx_bytes": 9 << 20}, NoCounter},
		"packets":           {writes, Counters{"rcvd_pkts": 1}, Counters{"rcvd_pkts": 1025}, Carried},
		"requests":          {writes, Counters{"rx_write_requests": 1}, Counters{"rx_write_requests": 17}, Carried},
		"too few requests":  {writes, Counters{"rx_write_requests": 1}, Counters{"rx_write_requests": 9}, NotCarried},
		"other counters":    {writes, Counters{"out_of_buffer": 0}, Counters{"out_of_buffer": 1 << 30}, NoCounter},
	} {
		if got := c.run.Proof(c.before, c.after); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
