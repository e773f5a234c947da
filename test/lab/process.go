package lab

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// Process is a program that runs on a node, such as the kubelet.
type Process struct {
	name    string
	command []string
	// ready, if set, returns nil once the program serves.
	ready func() error
	lab   *Lab

	mu      sync.Mutex
	running *os.Process
	exited  chan struct{}
}

// Spawn starts a program on the first node and kills it when t ends. Its log is shown if t fails.
func (l *Lab) Spawn(t T, name string, command ...string) *Process {
	t.Helper()
	p := &Process{name: name, command: command, lab: l}
	p.Start(t)
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("end of the %s log:\n%s", name, tail(p.Log(), 40))
		}
	})
	return p
}

// startComponent starts a part of the cluster, whose exit fails every wait. It does not wait for readiness.
func (n *Node) startComponent(t T, ready func() error, command ...string) *Process {
	t.Helper()
	l := n.lab
	p := &Process{name: command[0], command: slices.Concat(n.enter, command), ready: ready, lab: l}
	if n != l.first {
		p.name += "@" + n.Name
	}
	p.launch(t)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.processes = append(l.processes, p)
	return p
}

func (l *Lab) components() []*Process {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.processes)
}

// Start starts the program again after Kill, and waits until it serves.
func (p *Process) Start(t T) {
	t.Helper()
	p.launch(t)
	p.awaitReady(t)
}

func (p *Process) awaitReady(t T) {
	t.Helper()
	if p.ready != nil {
		p.lab.WaitFor(t, p.name, p.ready)
	}
}

func (p *Process) launch(t T) {
	t.Helper()
	testkit.Must(t, os.MkdirAll(logDir, 0o755))
	log, err := os.OpenFile(p.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	testkit.Must(t, err)
	defer log.Close()
	// The program may outlive the subtest that restarts it.
	cmd := exec.CommandContext(context.Background(), p.command[0], p.command[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	if strings.HasPrefix(p.name, "kube") {
		cmd.Env = append(os.Environ(), "GOGC=300") // A lab is short of processors, not of memory.
	}
	testkit.Must(t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running, p.exited = cmd.Process, exited
}

// Kill ends the program with SIGKILL, and waits until it is gone.
func (p *Process) Kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running != nil {
		_ = p.running.Kill()
		<-p.exited
		p.running = nil
	}
}

// Restart is Kill, then Start.
func (p *Process) Restart(t T) {
	t.Helper()
	p.Kill()
	p.Start(t)
}

// PID is that of the running program.
func (p *Process) PID() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.running.Pid
}

// Log returns all that the program has printed, over all its starts.
func (p *Process) Log() string {
	log, _ := os.ReadFile(p.logPath())
	return string(log)
}

func (p *Process) logPath() string { return filepath.Join(logDir, p.name+".log") }

func (p *Process) crashed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.exited:
		return p.running != nil
	default:
		return false
	}
}
