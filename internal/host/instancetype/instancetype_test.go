package instancetype

import (
	"encoding/csv"
	"os"
	"strconv"
	"testing"
)

func TestMaxEFA(t *testing.T) {
	for name, want := range map[string]int{
		"p5.48xlarge": 32, "ml.p5.48xlarge": 32, "p5.4xlarge": 1, "hpc7a.96xlarge": 2, "c8gn.metal-48xl": 2,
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

func TestTableAgreesWithReferenceData(t *testing.T) {
	f, err := os.Open("../../../../shared/data/efa-instance-types.csv")
	if err != nil {
		t.Skip("the optional reference data is not here")
	}
	defer func() { _ = f.Close() }()
	rows, err := csv.NewReader(f).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range rows[1:] {
		want, _ := strconv.Atoi(row[1])
		if got, _ := MaxEFA(row[0]); got != want {
			t.Errorf("MaxEFA(%q) = %d, want %d", row[0], got, want)
		}
	}
}
