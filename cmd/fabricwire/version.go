package main

import "runtime/debug"

// version is set by the linker in the builds of the Makefile and the Dockerfile.
var version string

func init() {
	if version == "" {
		version = moduleVersion()
	}
}

// moduleVersion returns the version that `go install` has fetched, or that `go build` has read from git.
func moduleVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
