package lint

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

var (
	unreadableManifest = newRule("unreadable-manifest", finding.Error, "name a readable YAML or JSON file, a directory, or - for standard input")
	helmTemplate       = newRule("helm-template", finding.Error, "")
	emptyInput         = newRule("empty-input", finding.Error, "check the path, or the command that should have written the manifest")
)

var (
	errEmpty = errors.New("there is no manifest in it")
	errChart = errors.New("it is a Helm chart, whose templates are no manifests yet")
)

// An input is a file that was read, or the reason why it was not.
type input struct {
	name string
	file *source.File
	err  error
}

func (in input) hasManifest() bool {
	return in.file != nil && slices.ContainsFunc(in.file.Documents, func(d *source.Document) bool {
		return d.Root != nil && len(d.Root.Children) > 0 && !isEmptyList(d.Root)
	})
}

// isEmptyList reports whether root is what kubectl get prints where it finds nothing.
func isEmptyList(root *source.Node) bool {
	return strings.HasSuffix(root.Text("kind"), "List") && root.Get("items") != nil && len(root.Items("items")) == 0
}

// readPath reads a file, a directory's files or standard input. It adds errEmpty if that gives nothing to check.
func readPath(name string, stdin io.Reader) []input {
	var inputs []input
	if name == "-" {
		file, err := source.Read(stdin)
		inputs = []input{{name, file, err}}
	} else if info, err := os.Stat(name); err == nil && info.IsDir() {
		inputs = readDirectory(name)
	} else {
		inputs = []input{readFile(name)}
	}
	if !slices.ContainsFunc(inputs, func(in input) bool { return in.hasManifest() || in.err != nil && !errors.Is(in.err, errChart) }) {
		inputs = append(inputs, input{name: name, err: errEmpty})
	}
	return inputs
}

func readFile(name string) input {
	file, err := source.Open(name)
	return input{name, file, err}
}

// readDirectory leaves out what is hidden, and follows links only to files.
func readDirectory(dir string) (inputs []input) {
	if _, err := os.Stat(filepath.Join(dir, "Chart.yaml")); err == nil {
		return []input{{name: dir, err: errChart}}
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return []input{{name: dir, err: err}}
	}
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		switch {
		case strings.HasPrefix(entry.Name(), "."):
		case entry.IsDir():
			inputs = append(inputs, readDirectory(name)...)
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			// Opening a pipe would block.
			if info, err := os.Stat(name); err != nil || info.Mode().IsRegular() {
				inputs = append(inputs, readFile(name))
			}
		}
	}
	return inputs
}

func (l *linter) unreadable(err error) {
	if fault, ok := errors.AsType[*source.Error](err); ok {
		r := unreadableManifest
		if fault.Helm {
			r = helmTemplate
		}
		l.report(r.withFix(fault.Fix), fault.Line, "%s", fault.Message)
		return
	}
	if inPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = inPath.Err
	}
	switch {
	case errors.Is(err, errEmpty):
		l.report(emptyInput, 0, "%v", err)
	case errors.Is(err, errChart):
		l.report(notChecked.withFix("pipe the output of `helm template` to `fabricwire lint -`"), 0, "%v", err)
	default:
		l.report(unreadableManifest, 0, "%v", err)
	}
}
