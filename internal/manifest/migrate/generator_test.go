package migrate_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// The generator writes one workload twice, as a user has it and as it should come out, and then writes the first in a
// random layout. It shares no code with the product.

type (
	field struct {
		key   string
		value any
	}
	fields []field
	list   []any
	bare   string // a scalar written as it is
	script string // a string of several lines
)

type generator struct {
	*rand.Rand
	comments int
	json     bool
}

func (g *generator) chance(in int) bool { return g.IntN(in) == 0 }

func (g *generator) shuffled(f fields) fields {
	g.Shuffle(len(f), func(i, j int) { f[i], f[j] = f[j], f[i] })
	return f
}

// both collects the fields of a mapping before and after.
type both struct{ before, after fields }

func (b *both) keep(key string, value any) {
	b.before, b.after = append(b.before, field{key, value}), append(b.after, field{key, value})
}

// nest adds a collection to each side on which it is not empty.
func nest[T fields | list](b *both, key string, before, after T) {
	if len(before) > 0 {
		b.before = append(b.before, field{key, before})
	}
	if len(after) > 0 {
		b.after = append(b.after, field{key, after})
	}
}

// workload returns an object named name before and after, and the counts that it needs templates for.
func (g *generator) workload(name string) (before, after fields, counts map[string]bool) {
	counts = map[string]bool{}
	var pod both
	var containersBefore, containersAfter, claimsBefore, claimsAfter list
	if g.chance(3) {
		claimsBefore = list{fields{{"name", "gpu"}, {"resourceClaimName", "some-gpu"}}}
		claimsAfter = list{claimsBefore[0]}
	}
	hostPath := g.chance(2)
	for i := range 1 + g.IntN(3) {
		count := []string{"1", "2", "$EFA", "${EFA}"}[g.IntN(4)]
		claim := "efa"
		if i > 0 {
			claim += "-" + strconv.Itoa(i+1)
		}
		c := g.container(count, claim, hostPath, claimsBefore != nil)
		containersBefore, containersAfter = append(containersBefore, g.shuffled(c.before)), append(containersAfter, c.after)
		claimsAfter = append(claimsAfter, fields{{"name", claim}, {"resourceClaimTemplateName", name + "-efa-" + count}})
		counts[count] = true
	}
	nest(&pod, "containers", containersBefore, containersAfter)
	nest(&pod, "resourceClaims", claimsBefore, claimsAfter)
	volumes, volumesLeft := g.withOthers(hostPath, fields{{"name", "ib"}, {"hostPath", fields{{"path", "/dev/infiniband"}}}})
	nest(&pod, "volumes", volumes, volumesLeft)

	before, after = g.shuffled(pod.before), pod.after
	for range 1 + g.IntN(2) {
		before, after = fields{{"spec", before}}, fields{{"spec", after}}
		if g.chance(2) {
			before, after = fields{{"roles", list{before}}}, fields{{"roles", list{after}}}
		}
	}
	var object both
	object.keep("apiVersion", "example.com/v1")
	object.keep("kind", "Unheard")
	object.keep("metadata", fields{{"name", name}, {"annotations", fields{{"note", "größe #1: 'a', \"b\" 😀"}}}})
	nest(&object, "spec", before, after)
	return g.shuffled(object.before), object.after, counts
}

func (g *generator) withOthers(include bool, item fields) (before, after list) {
	for i := range g.IntN(3) {
		after = append(after, fields{{"name", "data" + strconv.Itoa(i)}})
	}
	before = append(before, after...)
	if include {
		at := g.IntN(len(before) + 1)
		before = append(append(append(list{}, after[:at]...), g.shuffled(item)), after[at:]...)
	}
	return before, after
}

func (g *generator) container(count, claim string, hostPath, gpu bool) both {
	var c, resources, security both
	c.keep("name", claim)
	c.keep("image", "solver")
	if g.chance(2) {
		c.keep("args", list{script("# not a comment\nrun --all\n  indented: {x}\n")})
	}
	for _, key := range []string{"limits", "requests"}[:1+g.IntN(2)] {
		var amounts both
		for _, name := range []string{"cpu", "memory"}[:g.IntN(3)] {
			amounts.keep(name, bare("2"))
		}
		var value any = count
		if g.chance(2) {
			value = bare(count)
		}
		nest(&resources, key, g.shuffled(append(amounts.before, field{"vpc.amazonaws.com/efa", value})), amounts.after)
	}
	var uses list
	if gpu && g.chance(2) {
		uses = list{fields{{"name", "gpu"}}}
	}
	nest(&resources, "claims", uses, append(slices.Clip(uses), fields{{"name", claim}}))
	nest(&c, "resources", g.shuffled(resources.before), resources.after)
	mounts, mountsLeft := g.withOthers(hostPath, fields{{"name", "ib"}, {"mountPath", "/dev/infiniband"}})
	nest(&c, "volumeMounts", mounts, mountsLeft)
	if g.chance(2) {
		security.keep("runAsUser", bare("1000"))
	}
	if g.chance(2) {
		security.before = append(security.before, field{"privileged", bare("true")})
	}
	if g.chance(2) {
		left := list{"NET_RAW"}[:g.IntN(2)]
		var capabilities both
		nest(&capabilities, "add", append(list{"IPC_LOCK"}, left...), left)
		nest(&security, "capabilities", capabilities.before, capabilities.after)
	}
	nest(&c, "securityContext", g.shuffled(security.before), security.after)
	return c
}

func (g *generator) comment() string {
	if g.json || !g.chance(6) {
		return ""
	}
	g.comments++
	return fmt.Sprintf(" # remark %d, with: ]}", g.comments)
}

func (g *generator) scalar(value any) string {
	text := fmt.Sprint(value)
	if _, isBare := value.(bare); isBare || !g.json && g.chance(2) && !strings.ContainsAny(text, "#$") && text[0] > '9' {
		return text
	}
	if !g.json && g.chance(2) && !strings.Contains(text, "\n") {
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	}
	return strconv.Quote(text)
}

func entriesOf(value any) (entries fields, brackets string) {
	switch value := value.(type) {
	case fields:
		return value, "{}"
	case list:
		for _, item := range value {
			entries = append(entries, field{value: item})
		}
		return entries, "[]"
	}
	return nil, ""
}

func (g *generator) flow(value any, indent string) string {
	entries, brackets := entriesOf(value)
	if entries == nil {
		return g.scalar(value)
	}
	spread, pad := g.chance(2), strings.Repeat(" ", g.IntN(2))
	gap := func(indent string) string {
		if spread && !g.chance(5) {
			return g.comment() + "\n" + indent
		}
		return pad
	}
	text := brackets[:1]
	for i, e := range entries {
		if text += gap(indent + "  "); e.key != "" {
			text += g.scalar(e.key) + ": "
		}
		if text += g.flow(e.value, indent+"  "); i < len(entries)-1 || !g.json && g.chance(4) {
			text += ","
		}
	}
	return text + gap(indent+" ") + brackets[1:]
}

// block writes a collection whose first line is already indented.
func (g *generator) block(value any, indent string) string {
	entries, _ := entriesOf(value)
	text := ""
	for i, e := range entries {
		if i > 0 {
			if remark := g.comment(); remark != "" {
				text += indent + remark[1:] + "\n" + strings.Repeat("\n", g.IntN(2))
			}
			text += indent
		}
		lead := "-"
		if e.key != "" {
			lead = g.scalar(e.key) + ":"
		}
		children, brackets := entriesOf(e.value)
		lines, isScript := e.value.(script)
		switch {
		case isScript:
			text += lead + " |" + g.comment() + "\n"
			for line := range strings.Lines(string(lines)) {
				text += indent + "  " + line
			}
		case children == nil || g.chance(8):
			text += lead + " " + g.flow(e.value, indent) + g.comment() + "\n"
		case e.key == "" && !g.chance(5):
			text += "- " + g.block(e.value, indent+"  ")
		default:
			inner := indent + strings.Repeat(" ", 2+2*g.IntN(2))
			if brackets == "[]" && g.chance(2) {
				inner = indent
			}
			text += lead + g.comment() + "\n" + inner + g.block(e.value, inner)
		}
	}
	return text
}
