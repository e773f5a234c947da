package lab

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// Full reports whether this is `make test-full`, which widens the matrices that `make test` only samples.
func Full() bool { return os.Getenv("FULL") == "1" }

// KubernetesFlag defines the flag -kubernetes, for a suite that runs on either version. The result gives the Options
// for that version and the containerd of its time.
func KubernetesFlag() func(T) Options {
	version := flag.String("kubernetes", "1.37", "the lab's `version`: 1.37 with containerd 2, or 1.34 with containerd 1.7")
	return func(t T) Options {
		t.Helper()
		containerd, ok := map[string]string{"1.37": "2", "1.34": "1.7"}[*version]
		if !ok {
			t.Fatalf("the lab has Kubernetes 1.37 and 1.34, and not %q", *version)
		}
		return Options{Kubernetes: *version, Containerd: containerd}
	}
}

// Run gives a test a lab of its own, which its subtests share. It runs the test again inside the
// lab, so body sees the node's files and processes. Call it first in the test.
func Run(t *testing.T, opts Options, body func(t *testing.T, l *Lab)) {
	t.Helper()
	prepare := func(ctx context.Context) (Kit, error) { return Prepare(ctx, opts) }
	Enter(t, prepare, func(t *testing.T, kit Kit) { body(t, Start(t, kit, opts)) })
}

// Enter is Run for a test that starts what it needs by itself. It calls prepare on the host, and body in the lab's namespaces.
func Enter(t *testing.T, prepare func(context.Context) (Kit, error), body func(t *testing.T, kit Kit)) {
	t.Helper()
	if kit, ok := Inside(); ok {
		body(t, kit)
		return
	}
	if testing.Short() {
		t.Skip("starts a cluster")
	}
	kit, err := prepare(t.Context())
	testkit.Must(t, err)

	args := []string{"-test.run=" + innerPattern(t.Name(), flag.Lookup("test.run").Value.String()), fmt.Sprint("-test.v=", testing.Verbose())}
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

// innerPattern matches just the named test, and those of its subtests that the outer pattern picks.
func innerPattern(name, outer string) string {
	levels := strings.Split(name, "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	picked := strings.Split(outer, "/")
	return strings.Join(append(levels, picked[min(len(levels), len(picked)):]...), "/")
}

// relay prints the inner test's output, less the lines that the outer test prints too.
func relay(name string, from io.Reader) {
	var names []string
	for ; name != "."; name = path.Dir(name) {
		names = append(names, regexp.QuoteMeta(name))
	}
	repeated := regexp.MustCompile(`^(PASS|FAIL|(=== RUN| *--- \w+:) +(` + strings.Join(names, "|") + `)( .*)?)\n$`)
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
