package device

import "testing"

func BenchmarkScanOfAP5(b *testing.B) {
	h, _ := onDisk(b, machine(b, "p5.48xlarge"))
	for b.Loop() {
		scan(b, h)
	}
}

// The NRI plugin does this while the runtime waits to create a container.
func BenchmarkCurrentOf32Cards(b *testing.B) {
	h, _ := onDisk(b, machine(b, "p5.48xlarge"))
	cards := scan(b, h).Devices
	for b.Loop() {
		for _, d := range cards {
			if !h.Current(d) {
				b.Fatalf("%s is out of date", d.Name)
			}
		}
	}
}
