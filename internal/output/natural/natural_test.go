package natural

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAnyShuffleSortsAsPeopleCount(t *testing.T) {
	want := []string{"", "efa_9", "mlx5_01", "mlx5_1", "mlx5_1a", "mlx5_2", "mlx5_11", "mlx5_99999999999999999999999", "mlx5_a", "mlx10_0"}
	for seed := range uint64(100) {
		got := slices.Clone(want)
		rand.New(rand.NewPCG(seed, 0)).Shuffle(len(got), func(i, j int) { got[i], got[j] = got[j], got[i] })
		if Sort(got); !slices.Equal(got, want) {
			t.Fatalf("seed %d: %q", seed, got)
		}
	}
}
