package finding

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/text"
)

// WriteInFiles prints findings about files as compilers do, so that editors can jump to them.
func WriteInFiles(w io.Writer, findings []Finding) error {
	var out strings.Builder
	for _, f := range findings {
		place := f.File
		if f.Line > 0 {
			place += ":" + strconv.Itoa(f.Line)
		}
		fmt.Fprintf(&out, "%s: %s: %s [%s]\n  fix: %s\n", text.Plain(place), f.Severity, text.Plain(f.Message), f.Code, text.Plain(f.Fix))
	}
	_, err := io.WriteString(w, out.String())
	return err
}
