package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// PastRelease is a release that users may be running.
type PastRelease struct {
	// Name names its tests and tags its image.
	Name   string
	Commit string
}

// PastReleases are those from which test/upgrade upgrades. Each release adds a row.
var PastReleases = []PastRelease{
	{Name: "3388a6d", Commit: "3388a6d025d4098d368ca20d0c560139b44a2518"},
}

// build returns a directory with the release's binary and, at chartDir, its chart.
func (r PastRelease) build(ctx context.Context, repo string) (string, error) {
	return Cached("release-"+r.Commit, func(dir string) (err error) {
		source, err := os.MkdirTemp("", "fabricwire-release-")
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(source)) }()
		archive := filepath.Join(source, "source.tar")
		if _, err := output(exec.CommandContext(ctx, "git", "-C", repo, "archive", "--output", archive, r.Commit)); err != nil {
			return fmt.Errorf("release %s is built from git history, which must have its commit; "+
				"in a shallow clone, run 'git fetch --unshallow': %w", r.Name, err)
		}
		if _, err := output(exec.CommandContext(ctx, "tar", "--extract", "--file", archive, "--directory", source)); err != nil {
			return err
		}
		if err := os.CopyFS(filepath.Join(dir, chartDir), os.DirFS(filepath.Join(source, chartDir))); err != nil {
			return err
		}
		return goBuild(ctx, source, false, "-tags", ReleaseTags, "-ldflags", "-s -w", "-o", filepath.Join(dir, "fabricwire"), "./cmd/fabricwire")
	})
}

// InstallPastRelease is Install with the image and the chart of the Options' PastRelease. Install then upgrades it.
func (l *Lab) InstallPastRelease(t T, values ...string) {
	t.Helper()
	if l.Kit.PastRelease == "" {
		t.Fatalf("the lab's Options name no PastRelease")
	}
	tag := l.Options.PastRelease.Name
	l.LoadImage(t, driverImage(tag, filepath.Join(l.Kit.PastRelease, "fabricwire")))
	testkit.Must(t, l.helm(t, l.Kit.PastRelease, tag, values, nil))
	l.WaitForDriver(t)
}
