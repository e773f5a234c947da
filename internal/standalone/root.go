package standalone

import (
	"fmt"
	"io/fs"
	"slices"
)

// CheckRoot refuses a directory that is no host's root. It would pass for a host
// without devices, and so cost a good spec its place.
func CheckRoot(root fs.FS, name string) error {
	isDir := func(path string) bool {
		info, err := fs.Stat(root, path)
		return err == nil && info.IsDir()
	}
	const fix = "give --root the directory that holds the host's sys and dev"
	switch {
	case !slices.ContainsFunc([]string{"sys/class", "sys/bus", "sys/devices"}, isDir):
		return fmt.Errorf("%s has no sysfs at sys; %s", name, fix)
	case !isDir("dev"):
		return fmt.Errorf("%s has no directory dev; %s", name, fix)
	}
	return nil
}
