// Package wire is what a run of verify and its pods say to each other: one JSON object a line, over the
// standard input and output of the pod's container, to which the run attaches.
//
// The TCP connection over which two test programs meet is relayed that way too. So the pods need no
// network, and no message of theirs can take any way to another node but the cards.
package wire

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/verify/tool"
)

const (
	// Version changes whenever a run could misread the pods of another release.
	Version   = 2
	lineLimit = 1 << 20
)

// Digest is what a pod is told of its run's key. Whoever can read the pod cannot tell the key from it.
func Digest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:])
}

// Request goes to a pod. Its ID names a greeting, or one run of a program.
type Request struct {
	Key string `json:"key"`
	ID  uint64 `json:"id"`
	// Hello asks for the Version, and stops whatever an earlier connection has left running.
	Hello bool `json:"hello,omitempty"`
	// Describe asks for the Inventory.
	Describe bool   `json:"describe,omitempty"`
	Start    *Start `json:"start,omitempty"`
	Stop     bool   `json:"stop,omitempty"`
	Relayed
}

// Start begins one end of a run.
type Start struct {
	tool.Run
	Card    string        `json:"card"`
	Serves  bool          `json:"serves,omitempty"`
	Timeout time.Duration `json:"timeout"`
}

// Relayed is what one program has sent on its TCP connection, or that connection's end.
type Relayed struct {
	Data   []byte `json:"data,omitempty"`
	Closed bool   `json:"closed,omitempty"`
}

// Reply comes from a pod.
type Reply struct {
	ID        uint64     `json:"id"`
	Version   int        `json:"version,omitempty"`
	Inventory *Inventory `json:"inventory,omitempty"`
	Done      *Done      `json:"done,omitempty"`
	Relayed
}

// Done ends one end of a run.
type Done struct {
	tool.Figures
	Failure string `json:"failure,omitempty"`
	// Uncounted is true if the card has no counter that could show the traffic.
	Uncounted bool `json:"uncounted,omitempty"`
	// Starved is true if other work, or a hypervisor, kept the program from the processors.
	Starved bool `json:"starved,omitempty"`
	// Receiving is true if time ran out while the card's counters still showed data arriving.
	Receiving bool `json:"receiving,omitempty"`
	// Took is how long the run lasted, by its node's clock.
	Took time.Duration `json:"took,omitempty"`
}

// Stalled reports whether a node that stood still for part of a run has had too little of it.
// A shorter halt is common on a busy node, and leaves a program enough of the default time-out.
func Stalled(still, took time.Duration) bool { return still > max(5*time.Second, took/2) }

// Inventory is what a pod has.
type Inventory struct {
	// Cards are all of the node's.
	Cards []Card `json:"cards"`
	CPUs  int    `json:"cpus"`
	// Findings are the errors of fabricwire check.
	Findings []finding.Finding `json:"findings,omitempty"`
}

// Card is a verbs device of the pod's node.
type Card struct {
	Name     string      `json:"name"`
	IBName   string      `json:"ibName"`
	Type     device.Type `json:"type"`
	DeviceID string      `json:"deviceID,omitempty"`
	LinkGbps float64     `json:"linkGbps,omitempty"`
	// Index numbers the node's cards of one type.
	Index   int  `json:"index"`
	Granted bool `json:"granted,omitempty"`
	// Lacks names the programs for this card that the image does not have.
	Lacks []string `json:"lacks,omitempty"`
}

// Message is either kind.
type Message interface{ Request | Reply }

// Writer writes whole messages from any goroutine.
type Writer[M Message] struct {
	mu  sync.Mutex
	out io.Writer
}

// NewWriter returns a Writer to out.
func NewWriter[M Message](out io.Writer) *Writer[M] { return &Writer[M]{out: out} }

// Write sends one message.
func (w *Writer[M]) Write(message M) error {
	line, err := json.Marshal(message)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// The first newline ends any half line that a broken connection has left.
	_, err = w.out.Write(slices.Concat([]byte{'\n'}, line, []byte{'\n'}))
	return err
}

// Read visits each message until in ends. The stream outlives its connections, so
// it skips a line that is no message, or is too long for one.
func Read[M Message](in io.Reader, visit func(M)) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, lineLimit)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		advance, line, err := bufio.ScanLines(data, atEOF)
		if advance == 0 && len(data) == lineLimit {
			return len(data), nil, nil
		}
		return advance, line, err
	})
	for lines.Scan() {
		var message M
		if json.Unmarshal(lines.Bytes(), &message) == nil {
			visit(message)
		}
	}
	return lines.Err()
}
