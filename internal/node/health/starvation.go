package health

import (
	"fmt"
	"io/fs"
	"time"
)

// starvation follows how long a process's threads have waited for a processor, as they do under a tight CPU limit.
type starvation struct {
	// threads is the process's directory task in /proc. A kernel that keeps no such times shows no starvation.
	threads fs.FS
	waited  time.Duration
	read    time.Time
}

// lately reports whether they waited for over half of the time since the last call.
func (s *starvation) lately() bool {
	before := *s
	s.waited, s.read = 0, time.Now()
	files, _ := fs.Glob(s.threads, "*/schedstat")
	for _, file := range files {
		var ran, waited time.Duration
		text, _ := fs.ReadFile(s.threads, file)
		_, _ = fmt.Sscan(string(text), &ran, &waited)
		s.waited += waited
	}
	return s.waited-before.waited > s.read.Sub(before.read)/2
}
