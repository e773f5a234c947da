// Package selection chooses cards by their published attributes, for --include, --exclude and pools.
package selection

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/device"
)

// textLimit bounds the text of one call to [Selector.Set].
const textLimit = 16 << 10

// Selector is a list of alternatives, such as "type=infiniband,ibName=mlx5_ib*". A card matches if all the conditions
// of any one hold. The zero value matches no card.
//
// A pointer to one is a repeatable flag. Where only one string fits, as in an environment variable or in JSON,
// semicolons or line ends separate the alternatives.
type Selector struct{ alternatives []alternative }

type alternative []condition

// condition is ATTRIBUTE=GLOB.
type condition struct {
	attribute attribute
	glob      string
}

// Parse returns the selector with all the alternatives in texts.
func Parse(texts ...string) (Selector, error) {
	var s Selector
	for _, text := range texts {
		if err := s.Set(text); err != nil {
			return Selector{}, err
		}
	}
	return s, nil
}

// Set adds the alternatives in text. After an error the selector is unchanged.
func (s *Selector) Set(text string) error {
	if len(text) > textLimit {
		return fmt.Errorf("a selector may have at most %d bytes", textLimit)
	}
	all := slices.Clip(s.alternatives)
	for _, line := range strings.FieldsFunc(strings.TrimPrefix(text, "\ufeff"), func(r rune) bool { return r == ';' || r == '\n' }) {
		if strings.TrimSpace(line) == "" {
			continue
		}
		var conditions alternative
		for part := range strings.SplitSeq(line, ",") {
			c, err := parseCondition(strings.TrimSpace(part))
			if err != nil {
				return err
			}
			conditions = append(conditions, c)
		}
		all = append(all, conditions)
	}
	s.alternatives = all
	return nil
}

func parseCondition(text string) (condition, error) {
	name, glob, found := strings.Cut(text, "=")
	name, glob = strings.TrimSpace(name), strings.TrimSpace(glob)
	if !found || name == "" || glob == "" {
		return condition{}, fmt.Errorf("%.80q is not ATTRIBUTE=GLOB, as in ibName=mlx5_*; a comma means \"and\", and another selector means \"or\"", text)
	}
	if strings.HasSuffix(name, "!") || strings.ContainsAny(glob, `="'|{}`) {
		return condition{}, fmt.Errorf("%.80q is not ATTRIBUTE=GLOB: the only operator is =, and a glob has only *, ? and [], with no quotes", text)
	}
	a, err := lookUp(name)
	if err != nil {
		return condition{}, err
	}
	// path.Match takes the shell's [!a] for a set that holds the "!".
	c := condition{a, strings.ReplaceAll(glob, "[!", "[^")}
	if _, err := path.Match(strings.ToLower(c.glob), ""); err != nil {
		return condition{}, fmt.Errorf("%.80q has a malformed glob", text)
	}
	if words := vocabulary[a]; words != nil && !slices.ContainsFunc(words, c.fits) {
		return condition{}, fmt.Errorf("%.80q matches no card; %s is one of %s", text, a, strings.Join(words, ", "))
	}
	return c, nil
}

// fits ignores case, since people write InfiniBand and 0000:3B:00.0.
func (c condition) fits(value string) bool {
	fits, _ := path.Match(strings.ToLower(c.glob), strings.ToLower(value))
	return fits
}

// IsZero reports whether the selector has no alternative.
func (s Selector) IsZero() bool { return len(s.alternatives) == 0 }

// Matches reports whether d is known to match. A condition on an attribute that d lacks does not hold.
func (s Selector) Matches(d device.Device) bool {
	_, matches := s.find(describe(d), false)
	return matches
}

// MayMatch is Matches, except that a condition holds if the card cannot show its attribute for now: one that is
// skipped may have no names, and one that is down has no rate, subnet or partition keys.
func (s Selector) MayMatch(d device.Device) bool {
	_, matches := s.find(describe(d), true)
	return matches
}

// find returns the first alternative that holds. hidden is what a condition on a hidden attribute counts as.
func (s Selector) find(c card, hidden bool) (alternative, bool) {
	fails := func(one condition) bool {
		if c.hides(one.attribute) {
			return !hidden
		}
		return !slices.ContainsFunc(c.spellings(one.attribute), one.fits)
	}
	for _, conditions := range s.alternatives {
		if !slices.ContainsFunc(conditions, fails) {
			return conditions, true
		}
	}
	return nil, false
}

func (a alternative) String() string {
	parts := make([]string, len(a))
	for i, c := range a {
		parts[i] = string(c.attribute) + "=" + c.glob
	}
	return strings.Join(parts, ",")
}

// String returns text that Parse reads back.
func (s Selector) String() string {
	parts := make([]string, len(s.alternatives))
	for i, a := range s.alternatives {
		parts[i] = a.String()
	}
	return strings.Join(parts, ";")
}

// Type names the flag's value in help.
func (*Selector) Type() string { return "ATTRIBUTE=GLOB" }

// MarshalText returns String.
func (s Selector) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText replaces the selector.
func (s *Selector) UnmarshalText(text []byte) (err error) {
	*s, err = Parse(string(text))
	return err
}
