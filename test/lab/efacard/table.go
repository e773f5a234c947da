package efacard

import "slices"

// table holds one kind of a card's objects, under the lowest free numbers.
type table[T any] []*T

// add fails if the table already holds limit objects.
func (t *table[T]) add(item *T, limit int) (id int, ok bool) {
	if id = slices.Index(*t, nil); id >= 0 {
		(*t)[id] = item
		return id, true
	}
	if len(*t) == limit {
		return 0, false
	}
	*t = append(*t, item)
	return len(*t) - 1, true
}

// get returns nil for a number that is not in use.
func (t table[T]) get(id int) *T {
	if id < 0 || id >= len(t) {
		return nil
	}
	return t[id]
}

func (t table[T]) remove(id int) adminStatus {
	if t.get(id) == nil {
		return adminIllegal
	}
	t[id] = nil
	return adminOK
}
