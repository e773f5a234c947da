package bench

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
)

// series is the figures of successive calls or rounds.
type series []float64

// figures holds a series for each driver that took part.
type figures map[*driver]series

func (f figures) add(d *driver, value float64) { f[d] = append(f[d], value) }

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func (s series) mean() (mean float64) {
	for _, value := range s {
		mean += value / float64(len(s))
	}
	return mean
}

// quantile interpolates between the two nearest values.
func (s series) quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(s))
	below, part := math.Modf(q * float64(len(s)-1))
	return sorted[int(below)]*(1-part) + sorted[min(int(below)+1, len(s)-1)]*part
}

// over divides round by round, so that a slow spell of the machine cancels out.
func (s series) over(base series) series {
	ratios := make(series, len(s))
	for i := range s {
		ratios[i] = s[i] / base[i]
	}
	return ratios
}

// format gives the median, and the range if there is one.
func (s series) format(unit string) string {
	if len(s) == 0 {
		return ""
	}
	text := digits(s.quantile(0.5)) + unit
	if low, high := digits(slices.Min(s)), digits(slices.Max(s)); low != high {
		text += fmt.Sprintf(" (%s–%s)", low, high)
	}
	return text
}

// digits keeps three significant digits, and the whole of a larger or a whole number.
func digits(value float64) string {
	if value >= 100 || value == math.Trunc(value) {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'f', 2-int(math.Floor(math.Log10(value))), 64)
}
