// Command dist turns the binaries and notices in dist into the files of a release, or pushes their image.
// The Makefile runs it in the root of the checkout, with helm and nfpm on the path.
package main

import (
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	dist        = "dist"
	noticesFile = dist + "/THIRD-PARTY-NOTICES"
	description = "AWS EFA and other RDMA verbs devices for containers"
	licence     = "Apache-2.0"
)

// release holds all that the files depend on, besides the checkout.
type release struct {
	// version names the files and tags the image. stamp is what the binaries report.
	version, stamp string
	architectures  []string
	date           time.Time
}

// versionForm is what an image tag, a chart, a deb and an rpm all accept.
var versionForm = regexp.MustCompile(`^\d+\.\d+\.\d+(-[0-9A-Za-z.]+)?$`)

func main() {
	log.SetFlags(0)
	log.SetPrefix("dist: ")
	var r release
	flag.StringVar(&r.version, "version", "", "the release's version, such as 1.2.3")
	flag.StringVar(&r.stamp, "stamp", "", "the version that the binaries report")
	architectures := flag.String("architectures", "", "the GOARCH of each binary, with spaces between")
	repository := flag.String("push", "", "push the image to this repository, and write no files")
	flag.Parse()

	if !versionForm.MatchString(r.version) {
		log.Fatalf("VERSION is %q, and must be like 1.2.3 or 1.2.3-rc.1", r.version)
	}
	if r.architectures = strings.Fields(*architectures); len(r.architectures) == 0 {
		log.Fatal("ARCHITECTURES is empty")
	}
	seconds, err := strconv.ParseUint(os.Getenv("SOURCE_DATE_EPOCH"), 10, 32)
	if err != nil {
		log.Fatalf("read SOURCE_DATE_EPOCH: %v", err)
	}
	r.date = time.Unix(int64(seconds), 0).UTC()

	if *repository != "" {
		err = r.push(context.Background(), *repository)
	} else {
		err = r.write(context.Background())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func binary(arch string) string { return dist + "/fabricwire-linux-" + arch }

func (r release) file(suffix string) string { return dist + "/fabricwire-" + r.version + suffix }

// write lists in SHA256SUMS only what it has made, since dist may also hold the files of other versions.
func (r release) write(ctx context.Context) error {
	chart, image, sbom := r.file(".tgz"), r.file(".oci.tar"), r.file(".cdx.json")
	if err := r.writeChart(ctx); err != nil {
		return fmt.Errorf("write %s: %w", chart, err)
	}
	if err := r.writeImage(image); err != nil {
		return fmt.Errorf("write %s: %w", image, err)
	}
	if err := r.writeSBOM(sbom); err != nil {
		return fmt.Errorf("write %s: %w", sbom, err)
	}
	files, err := r.writePackages(ctx)
	if err != nil {
		return err
	}
	files = append(files, chart, image, sbom, noticesFile)
	for _, arch := range r.architectures {
		files = append(files, binary(arch))
	}
	var sums []byte
	for _, file := range slices.Sorted(slices.Values(files)) {
		sum, err := checksum(file)
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%s  %s\n", sum, filepath.Base(file))
		fmt.Println(file)
	}
	return os.WriteFile(dist+"/SHA256SUMS", sums, 0o644)
}

func checksum(file string) (string, error) {
	content, err := os.ReadFile(file)
	return fmt.Sprintf("%x", sha256.Sum256(content)), err
}

// output runs a program with more variables, and returns its standard output.
func output(ctx context.Context, env []string, program string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return out, nil
}
