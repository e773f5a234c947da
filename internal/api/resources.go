package api

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/device"
)

// Class is a family of devices, and the name of their default [Pool].
type Class string

// The classes. RDMA is every verbs device that is not EFA.
const (
	EFA    Class = "efa"
	RDMA   Class = "rdma"
	Neuron Class = "neuron"
)

// Classes lists them all.
var Classes = []Class{EFA, RDMA, Neuron}

// ClassOf returns the class of a type of device.
func ClassOf(t device.Type) Class {
	switch t {
	case device.EFA:
		return EFA
	case device.Neuron:
		return Neuron
	default:
		return RDMA
	}
}

// Resources gives the resource name of each class that has one.
type Resources map[Class]string

// Defaults are the names that today's manifests use.
func Defaults() Resources {
	return Resources{EFA: "vpc.amazonaws.com/efa", RDMA: "rdma/hca", Neuron: "aws.amazon.com/neuron"}
}

// Class returns the class that is served under a resource name, or "".
func (r Resources) Class(resource string) Class {
	for class, name := range r {
		if name == resource {
			return class
		}
	}
	return ""
}

// Set replaces all names with those in a list such as efa=vpc.amazonaws.com/efa,rdma=rdma/hca.
func (r *Resources) Set(list string) error {
	parsed := Resources{}
	for pair := range strings.FieldsFuncSeq(list, func(c rune) bool { return c == ',' || c == ' ' }) {
		key, name, _ := strings.Cut(pair, "=")
		class := Class(key)
		switch {
		case !slices.Contains(Classes, class):
			return fmt.Errorf("%q does not start with efa=, rdma= or neuron=", pair)
		case CheckResourceName(name) != nil:
			return CheckResourceName(name)
		case parsed[class] != "":
			return fmt.Errorf("%s is named twice", class)
		case parsed.Class(name) != "":
			return fmt.Errorf("%s and %s cannot both be %s", parsed.Class(name), class, name)
		}
		parsed[class] = name
	}
	*r = parsed
	return nil
}

// String is the inverse of Set.
func (r Resources) String() string {
	var pairs []string
	for _, class := range slices.Sorted(maps.Keys(r)) {
		pairs = append(pairs, string(class)+"="+r[class])
	}
	return strings.Join(pairs, ",")
}

// Type names the value in a flag's help.
func (Resources) Type() string { return "class=name,..." }
