package lint

import (
	"regexp"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/settings"
)

var (
	// token matches a shell's comment, operator or word. It passes over a quote that its line does not close, so that
	// the lines of a quoted script are read as commands.
	token = regexp.MustCompile(`#.*|[;&|()]+|(?:"(?:[^"\\]|\\.)*"|'[^']*'|\\.|[^\s;&|()"'\\])+`)
	// quoting matches the parts of a word that the shell rewrites.
	quoting = regexp.MustCompile(`"((?:[^"\\]|\\.)*)"|'([^']*)'|\\(.)`)
	// assignment matches a word that sets a variable.
	assignment = regexp.MustCompile(`^(\w+)=(.*)`)

	// setters are the words that a setting follows.
	setters = []string{"export", "env", "-x"}
	// printers only show or seek the settings that follow them.
	printers  = []string{"echo", "printf", "grep", "egrep", "sed", "awk"}
	launchers = regexp.MustCompile(`(?:^|/)(?:mpirun|mpiexec|srun|deepspeed|horovodrun)\b`)
)

// maxNesting is how deep a script may be quoted in others.
const maxNesting = 3

// A command is a container's command and args, read as a shell would, without running anything.
type command struct {
	settings []setting
	// launches is set if it starts ranks elsewhere, which get its settings.
	launches bool

	line int
	// before holds the last two words. Those of --mca NAME value may be items of their own.
	before [2]string
	// branches counts the open if and case statements. alternative lasts from an || to the end of its list.
	branches              int
	printing, alternative bool
}

func commandOf(c workload.Container) *command {
	cmd := &command{}
	for _, item := range slices.Concat(c.Items("command"), c.Items("args")) {
		if cmd.line = item.Line; cmd.takesAsSetting(item.Value) {
			cmd.word(item.Value, 0)
			continue
		}
		for line, text := range item.Lines() {
			cmd.line = line
			cmd.script(text, 0)
		}
	}
	return cmd
}

// takesAsSetting tells a setting with a space in its value from a script that starts with a setting.
func (c *command) takesAsSetting(word string) bool {
	return slices.Contains(setters, c.before[1]) && c.before[0] != "-c" && assignment.MatchString(word)
}

// script reads one line.
func (c *command) script(text string, depth int) {
	for _, raw := range token.FindAllString(text, -1) {
		switch {
		case raw[0] == '#':
		case strings.ContainsAny(raw[:1], ";&|()"):
			c.printing = false
			c.alternative = strings.Contains(raw, "||") || c.alternative && !strings.Contains(raw, ";")
		case c.printing:
		case raw == "if", raw == "case":
			c.branches++
		case raw == "fi", raw == "esac":
			c.branches = max(0, c.branches-1)
		default:
			word := strings.TrimSpace(quoting.ReplaceAllString(raw, "$1$2$3"))
			isSetting := assignment.MatchString(raw) || c.takesAsSetting(word)
			if !isSetting && depth < maxNesting && strings.ContainsAny(word, " \t") {
				c.script(word, depth+1)
			} else if word != "" {
				c.word(word, depth)
			}
		}
	}
	if !strings.HasSuffix(strings.TrimSpace(text), `\`) {
		c.printing, c.alternative = false, false
	}
}

func (c *command) word(word string, depth int) {
	if c.before[0] == "--mca" || c.before[0] == "-mca" {
		c.set(settings.MCAPrefix+c.before[1], word)
	} else if match := assignment.FindStringSubmatch(word); match != nil {
		c.set(match[1], match[2])
		// A variable may hold a launcher's options.
		if depth < maxNesting && !settings.Known(match[1]) {
			c.script(match[2], depth+1)
		}
	}
	c.printing = slices.Contains(printers, word)
	c.launches = c.launches || launchers.MatchString(word)
	c.before = [2]string{c.before[1], word}
}

func (c *command) set(name, value string) {
	// Quotes that are left were escaped for the shell of a script within the script.
	s := newSetting(name, strings.Trim(value, `"'\`), c.line)
	s.conditional = c.branches > 0 || c.alternative
	c.settings = append(c.settings, s)
}
