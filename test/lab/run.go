package lab

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// Run gives a top-level test a lab of its own, which its subtests share. It runs the test again inside the
// lab, so body sees the node's files and processes. Call it first in the test.
func Run(t *testing.T, opts Options, body func(t *testing.T, l *Lab)) {
	t.Helper()
	if kit, ok := Inside(); ok {
		body(t, Start(t, kit, opts))
		return
	}
	if testing.Short() {
		t.Skip("starts a cluster")
	}
	kit, err := Prepare(t.Context(), opts)
	testkit.Must(t, err)

	pattern := "^" + regexp.QuoteMeta(t.Name()) + "$"
	if _, subtests, ok := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); ok {
		pattern += "/" + subtests
	}
	args := []string{"-test.run=" + pattern, fmt.Sprint("-test.v=", testing.Verbose())}
	flag.Visit(func(f *flag.Flag) {
		forwarded := []string{"test.skip", "test.timeout", "test.failfast"}
		if !strings.HasPrefix(f.Name, "test.") || slices.Contains(forwarded, f.Name) {
			args = append(args, "-"+f.Name+"="+f.Value.String())
		}
	})
	// Parallel subtests wait for the cluster rather than for a processor.
	args = append(args, "-test.parallel=8")

	reader, writer := io.Pipe()
	result := make(chan error, 1)
	go func() {
		result <- Isolate(t.Context(), kit, args, writer, writer)
		_ = writer.Close()
	}()
	relay(t.Name(), reader)
	if err := <-result; err != nil {
		t.Fatalf("in the lab: %v", err)
	}
}

// relay prints the inner test's output, less the lines that the outer test prints too.
func relay(name string, from io.Reader) {
	repeated := regexp.MustCompile(`^(PASS|FAIL|(=== RUN|--- \w+:) +` + regexp.QuoteMeta(name) + `( .*)?)\n$`)
	for lines := bufio.NewReader(from); ; {
		line, err := lines.ReadString('\n')
		if !repeated.MatchString(line) {
			fmt.Print(line)
		}
		if err != nil {
			return
		}
	}
}
