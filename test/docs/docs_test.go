// Package docs_test runs what the README and the manual show.
package docs_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/test/lab"
)

const repository = "../.."

// pages returns each page's text by its path in the repository.
func pages(t *testing.T) map[string]string {
	t.Helper()
	files, _ := filepath.Glob(repository + "/docs/*.md")
	all := map[string]string{}
	for _, file := range append(files, repository+"/README.md", repository+"/CONTRIBUTING.md", repository+"/CHANGELOG.md", repository+"/test/README.md") {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		all[strings.TrimPrefix(file, repository+"/")] = string(data)
	}
	return all
}

func blocks(text, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func commands(text string) []string {
	script := strings.ReplaceAll(strings.Join(blocks(text, "sh"), ""), "\\\n", "")
	return strings.FieldsFunc(script, func(r rune) bool { return r == '\n' })
}

func TestLinksLeadSomewhereAndTheReadmeListsEveryPage(t *testing.T) {
	all := pages(t)
	for page, text := range all {
		if strings.HasPrefix(page, "docs/") && !strings.Contains(all["README.md"], "]("+page+") |") {
			t.Errorf("the README's table lacks %s", page)
		}
		for _, match := range regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`).FindAllStringSubmatch(text, -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(filepath.Join(repository, target)); err != nil || match[2] != "" && !hasAnchor(all[target], match[2]) {
				t.Errorf("%s: %s leads nowhere", page, match[0])
			}
		}
	}
}

func TestCodeNamesOnlyPagesThatExist(t *testing.T) {
	all := pages(t)
	found, err := exec.CommandContext(t.Context(), "git", "-C", repository, "grep", "-oE", `docs/[a-z-]+\.md(#[a-z-]+)?`, "--", ":!*.md").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.FieldsSeq(string(found)) {
		file, link, _ := strings.Cut(line, ":")
		page, anchor, _ := strings.Cut(link, "#")
		if all[page] == "" || anchor != "" && !hasAnchor(all[page], "#"+anchor) {
			t.Errorf("%s: %s leads nowhere", file, link)
		}
	}
}

func hasAnchor(text, anchor string) bool {
	for _, match := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(text, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(match[1]), "")
		if "#"+strings.ReplaceAll(words, " ", "-") == anchor {
			return true
		}
	}
	return false
}

func TestWhatThePagesShowWorks(t *testing.T) {
	lab.Run(t, lab.Options{ControlPlaneOnly: true}, func(t *testing.T, l *lab.Lab) {
		all := pages(t)
		shell := func(t *testing.T, line string) (string, error) {
			return l.Try(t, "", "sh", "-c", `cd "$1" && PATH="$2:$PATH" && `+line, "sh", l.Kit.Repository, filepath.Dir(l.Kit.Fabricwire))
		}
		t.Run("the README installs", func(t *testing.T) {
			for _, line := range commands(all["README.md"]) {
				// The targets themselves are what runs these tests, and test/e2e runs the demo.
				if _, err := shell(t, strings.NewReplacer("make ", "make --dry-run ", "bin/fabricwire", "fabricwire").Replace(line)); err != nil {
					t.Error(err)
				}
			}
			l.Kubectl(t, "get", "--namespace=fabricwire", "daemonset/fabricwire-node")
		})
		t.Run("kubectl warns of a slow claim", func(t *testing.T) { testSlowClaimWarning(t, l) })
		t.Run("the quota caps every way to EFAs", func(t *testing.T) { testQuotaRecipe(t, l, all["docs/queues.md"]) })
		l.Kubectl(t, "label", "namespace", "default", "resource.kubernetes.io/admin-access=true")
		for page, text := range all {
			t.Run(filepath.Base(page), func(t *testing.T) {
				for _, block := range blocks(text, "console") {
					line, want, _ := strings.Cut(strings.TrimPrefix(block, "$ "), "\n")
					if !strings.Contains(line, "--simulate") {
						continue
					}
					if got, err := shell(t, line); err != nil || strings.TrimSpace(got) != strings.TrimSpace(want) {
						t.Errorf("%s printed\n%s%v", line, got, err)
					}
				}
				// These need a node or a cloud, and run in the tests of their features. Here their flags must exist.
				for _, line := range commands(text) {
					if target, isMake := strings.CutPrefix(line, "make "); isMake && page != "README.md" {
						if _, err := shell(t, "make --dry-run "+target); err != nil {
							t.Error(err)
						}
					}
					if call := fabricwireCall.FindStringSubmatch(line); call != nil {
						if _, err := shell(t, call[1]+" --help"); err != nil {
							t.Error(err)
						}
					}
				}
				for _, block := range blocks(text, "yaml") {
					var err error
					if kubernetesObject.MatchString(block) {
						_, err = l.Try(t, block, "kubectl", "create", "--dry-run=server", "--validate=strict", "--filename=-")
					} else if !otherConfiguration.MatchString(block) {
						_, err = l.Try(t, block, "helm", "template", l.Kit.Repository+"/deploy/helm/fabricwire",
							"--kube-version=1.37.0", "--set=image.repository=example.com/fabricwire", "--values=-")
					}
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
	})
}

var (
	fabricwireCall   = regexp.MustCompile(`(?:^|sudo |-- |\| )(fabricwire [^|>#]*)`)
	kubernetesObject = regexp.MustCompile(`(?m)^apiVersion: (v1|apps/v1|batch/v1|resource.k8s.io/v1)$`)
	// otherConfiguration matches the YAML of programs that this lab lacks. The rest is the chart's values.
	otherConfiguration = regexp.MustCompile(`(?m)^(apiVersion|spec|nameReference):`)
)
