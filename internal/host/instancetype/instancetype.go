// Package instancetype knows how many EFAs an EC2 instance type can have.
// Interfaces are chosen at launch, so that is advice: it never decides what is
// served.
package instancetype

import (
	_ "embed"
	"io/fs"
	"strconv"
	"strings"
	"sync"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

//go:embed maximum.txt
var table string

var maximum = sync.OnceValue(func() map[string]int {
	types := map[string]int{}
	for line := range strings.Lines(table) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		families, sizes, _ := strings.Cut(line, ":")
		for entry := range strings.FieldsSeq(sizes) {
			size, number, several := strings.Cut(entry, "=")
			n := 1
			if several {
				n, _ = strconv.Atoi(number)
			}
			for family := range strings.FieldsSeq(families) {
				types[family+"."+size] = n
			}
		}
	}
	return types
})

// MaxEFA returns the most EFAs that the type can have, if that is known.
// SageMaker's "ml." before a name is ignored.
func MaxEFA(name string) (int, bool) {
	n, ok := maximum()[strings.TrimPrefix(name, "ml.")]
	return n, ok
}

// Of returns a host's product name, which on EC2 is its instance type, or "".
func Of(host fs.FS) string {
	return hostfs.Optional(host, "sys/devices/virtual/dmi/id/product_name")
}
