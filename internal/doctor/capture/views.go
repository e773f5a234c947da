package capture

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/host/wake"
)

const (
	viewsName = "fabricwire-views.json"
	// installerPatience bounds the wait for an installer whose log goes on growing.
	installerPatience = 10 * time.Minute
)

// AwaitInstaller waits while the EFA installer runs, since a copy of its log would never show how that ended.
func AwaitInstaller(ctx context.Context, node fs.FS, note func(string)) {
	if !doctor.InstallerRuns(node) {
		return
	}
	note("waiting for the EFA installer to end")
	ctx, cancel := context.WithTimeout(ctx, installerPatience)
	defer cancel()
	for waiting := true; waiting; {
		waiting = wake.Sleep(ctx, 2*time.Second) && doctor.InstallerRuns(node)
	}
}

// CopyViews writes what the checks read of the node's logs and configuration into dir, at the node's own paths.
// dir must be empty or hold an earlier copy. configs are as for [doctor.ReadViews].
func CopyViews(node *nodefs.FS, configs []string, dir string) error {
	views := doctor.Views{Taken: time.Now(), Unread: map[string]string{}}
	r := &recorder{node: node, tree: Tree{}, failures: map[string]failure{}}
	doctor.ReadViews(r, configs)
	tree, failures := r.finish()
	for name, f := range failures {
		views.Unread["/"+name] = f.Message
		// A shorter way may have failed too, and have taken this one out of the tree.
		if steps, _ := node.Walk(name, true); len(steps) > 0 && tree.has(steps[len(steps)-1].Name) {
			last := steps[len(steps)-1].Name
			tree.remove(last)
			tree[last] = entry{link: path.Base(last)}
		}
	}
	// A copy of these would soon be wrong. Specs follow the hardware.
	for _, live := range []string{"sys", "dev", "proc", "etc/cdi"} {
		tree.remove(live)
	}
	for _, name := range slices.Sorted(maps.Keys(tree)) {
		if !tree[name].dir {
			views.Files = append(views.Files, "/"+name)
		}
	}
	if err := tree.replace(dir, views); err != nil {
		return fmt.Errorf("copy the node's views: %w", err)
	}
	return nil
}

func (t Tree) has(name string) bool {
	_, found := t[name]
	return found
}

// remove takes out a file, or a directory with all below it.
func (t Tree) remove(name string) {
	maps.DeleteFunc(t, func(other string, _ entry) bool { return strings.HasPrefix(other+"/", name+"/") })
}

// replace writes the description first, so that a copy which was cut short is known as ours.
func (t Tree) replace(dir string, views doctor.Views) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	names, err := hostfs.Names(root.FS(), ".")
	if err != nil {
		return err
	}
	if len(names) > 0 && !slices.Contains(names, viewsName) {
		return fmt.Errorf("%s is not empty, and holds no earlier copy", dir)
	}
	description, err := json.MarshalIndent(views, "", "  ")
	if err != nil {
		return err
	}
	if err := root.WriteFile(viewsName, append(description, '\n'), 0o644); err != nil {
		return err
	}
	for _, name := range names {
		if !t.has(name) {
			// The runtime makes its mount points here.
			continue
		}
		if err := root.RemoveAll(name); err != nil {
			return err
		}
	}
	return t.write(root)
}

// ViewsOf describes the copy that root holds, or returns nil if root is the node itself.
func ViewsOf(root fs.FS, nriSocket string) (*doctor.Views, error) {
	data, err := hostfs.Bytes(root, viewsName, manifestLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var views doctor.Views
	if err == nil {
		err = json.Unmarshal(data, &views)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", viewsName, err)
	}
	// A runtime makes its socket anew at each start.
	socket, err := fs.Stat(root, nodefs.Name(nriSocket))
	views.Outdated = err == nil && !socket.IsDir() && socket.ModTime().After(views.Taken)
	return &views, nil
}
