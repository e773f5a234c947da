package workload

// Names holds something for each object, under the keys by which other objects can refer to it.
type Names[T any] map[Key]T

// A Key is one way to refer to an object.
type Key struct{ kind, namespace, name string }

// anyNamespace is no valid name. An object without a namespace goes wherever kubectl is pointed.
const anyNamespace = "*"

// Keys returns those under which o belongs in [Names].
func (o Object) Keys() []Key {
	return []Key{{o.Kind, o.Namespace, o.Name}, {o.Kind, anyNamespace, o.Name}}
}

// Find returns what an object in the namespace would get under that name, or the zero value.
func (n Names[T]) Find(kind, namespace, name string) T {
	if value, found := n[Key{kind, namespace, name}]; found {
		return value
	}
	if namespace == "" {
		return n[Key{kind, anyNamespace, name}]
	}
	return n[Key{kind, "", name}]
}
