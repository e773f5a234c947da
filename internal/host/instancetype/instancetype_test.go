package instancetype

import "testing"

func TestMaxEFA(t *testing.T) {
	for name, want := range map[string]int{
		"p5.48xlarge": 32, "ml.p5.48xlarge": 32, "p5.4xlarge": 1, "hpc7a.96xlarge": 2, "c8gn.metal-48xl": 2,
		"trn2.3xlarge": 1, "trn2.48xlarge": 16, "trn2u.48xlarge": 16,
		"t3.micro": 0, "p6e-gb200.36xlarge": 0, "p5": 0, "": 0,
	} {
		if got, known := MaxEFA(name); got != want || known != (want > 0) {
			t.Errorf("MaxEFA(%q) = %d, %t; want %d", name, got, known, want)
		}
	}
	for name, n := range maximum() {
		if n < 1 {
			t.Errorf("the table gives %s %d EFAs", name, n)
		}
	}
}
