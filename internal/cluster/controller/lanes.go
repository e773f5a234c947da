package controller

import "container/list"

// A lane says how urgent a node is. At a first install every node needs a write
// or two, which for thousands takes minutes.
type lane int

const (
	// justReady is a closed node that has become ready during this term.
	justReady lane = iota
	// foundReady is a closed node that was ready when the term began.
	foundReady
	// ordinary is any other. No pod waits for its write.
	ordinary
)

// lanes orders a work queue by lane, and within a lane by arrival. The work
// queue does the locking.
type lanes struct {
	laneOf  func(node string) lane
	waiting [ordinary + 1]list.List
	places  map[string]place
}

type place struct {
	lane    lane
	element *list.Element
}

func newLanes(laneOf func(node string) lane) *lanes {
	return &lanes{laneOf: laneOf, places: map[string]place{}}
}

func (l *lanes) Len() int { return len(l.places) }

func (l *lanes) Push(node string) { l.join(node, l.laneOf(node)) }

// Touch moves up a waiting node that has become ready to open. One that was
// found ready keeps its place, or heartbeats would move the whole backlog up.
func (l *lanes) Touch(node string) {
	if at := l.places[node]; at.lane == ordinary {
		if now := l.laneOf(node); now != ordinary {
			l.waiting[ordinary].Remove(at.element)
			l.join(node, now)
		}
	}
}

func (l *lanes) join(node string, lane lane) {
	l.places[node] = place{lane, l.waiting[lane].PushBack(node)}
}

func (l *lanes) Pop() string {
	first := justReady
	for l.waiting[first].Len() == 0 {
		first++
	}
	node := l.waiting[first].Remove(l.waiting[first].Front()).(string)
	delete(l.places, node)
	return node
}
