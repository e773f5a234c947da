package main

import (
	"debug/buildinfo"
	"errors"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/google/uuid"
)

// writeSBOM writes a CycloneDX document from what the linker has recorded in the binaries.
func (r release) writeSBOM(file string) error {
	var product cdx.Component
	var binaries []cdx.Component
	var sums []byte
	libraries := map[string]cdx.Component{}
	for _, arch := range r.architectures {
		info, err := buildinfo.ReadFile(binary(arch))
		if err != nil {
			return err
		}
		sum, err := checksum(binary(arch))
		if err != nil {
			return err
		}
		sums = append(sums, sum...)
		binaries = append(binaries, cdx.Component{
			Type: cdx.ComponentTypeFile, Name: filepath.Base(binary(arch)), Hashes: &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: sum}},
		})
		product = goModule(info.Main.Path, r.stamp)
		// Vulnerability databases know the standard library by this name.
		stdlib := goModule("stdlib", strings.TrimPrefix(info.GoVersion, "go"))
		libraries[stdlib.BOMRef] = stdlib
		for _, dep := range info.Deps {
			library := goModule(dep.Path, dep.Version)
			library.Properties = &[]cdx.Property{{Name: "go.sum", Value: dep.Sum}}
			libraries[library.BOMRef] = library
		}
	}
	product.Type, product.Description, product.Components = cdx.ComponentTypeApplication, description, &binaries
	product.Licenses = &cdx.Licenses{{License: &cdx.License{ID: licence}}}

	refs := slices.Sorted(maps.Keys(libraries))
	var components []cdx.Component
	for _, ref := range refs {
		components = append(components, libraries[ref])
	}
	bom := cdx.NewBOM()
	bom.SerialNumber = uuid.NewSHA1(uuid.NameSpaceOID, sums).URN()
	bom.Metadata = &cdx.Metadata{Timestamp: r.date.Format(time.RFC3339), Component: &product}
	bom.Components = &components
	bom.Dependencies = &[]cdx.Dependency{{Ref: product.BOMRef, Dependencies: &refs}}

	out, err := os.Create(file)
	if err != nil {
		return err
	}
	return errors.Join(cdx.NewBOMEncoder(out, cdx.BOMFileFormatJSON).SetPretty(true).EncodeVersion(bom, cdx.SpecVersion1_6), out.Close())
}

func goModule(path, version string) cdx.Component {
	purl := "pkg:golang/" + path + "@" + url.QueryEscape(version)
	return cdx.Component{Type: cdx.ComponentTypeLibrary, Name: path, Version: version, PackageURL: purl, BOMRef: purl}
}
