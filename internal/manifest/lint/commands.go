package lint

import (
	"regexp"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/settings"
)

const (
	quoted      = `"(?:[^"\\]|\\.)*"|'[^']*'`
	substituted = "`[^`]*`" + `|\$\([^()]*\)`
)

var (
	// token matches a shell's comment, operator or word. It passes over a quote that its line does not close, so that
	// the lines of a quoted script are read as commands.
	token        = regexp.MustCompile(`#.*|[;&|()]+|(?:` + quoted + `|` + substituted + `|\\.|[^\s;&|()"'\\])+`)
	substitution = regexp.MustCompile(substituted)
	// quoting matches the parts of a word that the shell rewrites, and escape those within double quotes.
	quoting, escape = regexp.MustCompile(quoted + `|\\.`), regexp.MustCompile(`\\(["\\])`)
	// assignment matches a word that sets a variable, and keyword the start of one that is an argument in inline Python.
	assignment, keyword = regexp.MustCompile(`^(\w+\+?)=(.*)`), regexp.MustCompile(`^(\w+=(?:` + quoted + `)),`)
	opensCase           = regexp.MustCompile(`\bcase\s+\S+\s+in\b`)

	// setters are the words that a setting follows.
	setters = []string{"export", "env", "-x", "echo", "printf"}
	// printers only show or seek the settings that follow them, unless their line writes a file that ranks read.
	printers       = []string{"echo", "printf", "grep", "egrep", "sed", "awk"}
	writesSettings = regexp.MustCompile(`>\s*\S*(?:nccl\.conf|deepspeed_env|bashrc|/etc/environment)`)
	launchers      = regexp.MustCompile(`(?i)\b(?:mpirun|mpiexec|srun|deepspeed|horovodrun)\b`)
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
	// branches counts the open if and case statements. alternative holds for the command after an ||.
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
	first, isCase, writes := true, opensCase.MatchString(text), writesSettings.MatchString(text)
	for _, raw := range token.FindAllString(text, -1) {
		isOperator := strings.ContainsAny(raw[:1], ";&|()")
		switch {
		case isOperator:
			c.printing, c.alternative = false, strings.Contains(raw, "||") || c.alternative && raw == "("
		case raw[0] == '#', c.printing:
		case first && raw == "then", isCase && raw == "case":
			c.branches++
		case first && (raw == "fi" || raw == "esac" || raw == "elif"):
			c.branches = max(0, c.branches-1)
		default:
			c.rawWord(raw, depth)
			c.printing = slices.Contains(printers, raw) && !writes
		}
		first = isOperator
	}
	if !strings.HasSuffix(strings.TrimSpace(text), `\`) {
		c.printing, c.alternative = false, false
	}
}

// rawWord reads a word as it is written, and the scripts within it.
func (c *command) rawWord(raw string, depth int) {
	raw = substitution.ReplaceAllStringFunc(raw, func(inner string) string {
		c.nested(strings.Trim(inner, "`$()"), depth)
		return "$_"
	})
	if match := keyword.FindStringSubmatch(raw); match != nil {
		raw = match[1]
	}
	word := strings.TrimSpace(quoting.ReplaceAllStringFunc(raw, unquote))
	if isSetting := assignment.MatchString(raw) || c.takesAsSetting(word); !isSetting && strings.ContainsAny(word, " \t") {
		c.nested(word, depth)
	} else if word != "" {
		c.word(word, depth)
	}
}

func unquote(part string) string {
	switch part[0] {
	case '"':
		return escape.ReplaceAllString(part[1:len(part)-1], "$1")
	case '\'':
		return part[1 : len(part)-1]
	}
	return part[1:]
}

func (c *command) nested(text string, depth int) {
	if alternative := c.alternative; depth < maxNesting {
		c.script(text, depth+1)
		c.alternative = alternative
	}
}

func (c *command) word(word string, depth int) {
	if c.before[0] == "--mca" || c.before[0] == "-mca" {
		c.set(settings.MCAPrefix+c.before[1], word)
	} else if match := assignment.FindStringSubmatch(word); match != nil {
		c.set(match[1], match[2])
		if !settings.Known(match[1]) {
			c.nested(match[2], depth) // It may hold a launcher's options.
		}
	}
	c.launches = c.launches || launchers.MatchString(word)
	c.before = [2]string{c.before[1], word}
}

func (c *command) set(name, value string) {
	value, _, _ = strings.Cut(value, `\n`) // as printf takes it
	// Quotes that are left were escaped for the shell of a script within the script. An odd one means that the value goes on.
	s := newSetting(name, strings.Trim(value, `"'\`), c.line)
	s.Opaque = s.Opaque || strings.Count(value, `"`)%2 == 1
	s.conditional = c.branches > 0 || c.alternative
	c.settings = append(c.settings, s)
}
