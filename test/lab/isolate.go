package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A program enters a lab by running itself three more times:
//
//	supervisor  stays on the host, outlives its caller however that ends, and removes the cgroups
//	init        is PID 1 of the new namespaces; when it ends, the kernel ends all else and drops the mounts
//	inside      is the program proper, for which Inside reports true
//
// AddNode runs it once more, as the stage node, which sets up that node's namespaces and keeps them.
const (
	stageVariable = "LAB_STAGE"
	kitVariable   = "LAB_KIT"
)

func init() {
	var stage func() (int, error)
	switch os.Getenv(stageVariable) {
	case "supervisor":
		stage = supervise
	case "init":
		// Package initialisation is locked to the main thread, which unshare(2) needs.
		stage = runInit
	case "node":
		stage = runNode
	default:
		return
	}
	status, err := stage()
	if err != nil {
		progress("%v", err)
		status = 1
	}
	os.Exit(status)
}

// Isolate runs this program again with args, as root in new namespaces with no route out, and waits until
// nothing of it is left. There, Inside returns the kit.
func Isolate(ctx context.Context, kit Kit, args []string, stdout, stderr io.Writer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(kit)
	if err != nil {
		return err
	}
	cmd := asRoot(ctx, append([]string{
		stageVariable + "=supervisor", kitVariable + "=" + string(encoded),
		"PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin", "CI=" + os.Getenv("CI"), "FULL=" + os.Getenv("FULL"), self,
	}, args...))
	cmd.Stdout, cmd.Stderr = stdout, stderr
	// The supervisor ends the lab when this pipe closes, which it also does if this process is killed.
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	cmd.Cancel = lifeline.Close
	return cmd.Run()
}

// Inside reports whether this process was started by Isolate, and with which kit.
func Inside() (Kit, bool) {
	var kit Kit
	return kit, os.Getenv(stageVariable) == "inside" && json.Unmarshal([]byte(os.Getenv(kitVariable)), &kit) == nil
}

func nextStage(name string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), "/proc/self/exe", os.Args[1:]...)
	cmd.Args[0] = os.Args[0]
	cmd.Env = append(os.Environ(), stageVariable+"="+name)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd
}

func supervise() (status int, err error) {
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE)
	defer stop()
	ctx, callerGone := context.WithCancel(ctx)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		callerGone()
	}()

	groups, err := createCgroups()
	defer func() { err = errors.Join(err, groups.remove()) }()
	if err != nil {
		return 0, err
	}
	cmd := nextStage("init")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		Setsid:     true,
		Pdeathsig:  unix.SIGKILL,
	}
	proceed, err := cmd.StdinPipe()
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("create the lab's namespaces, which takes root with CAP_SYS_ADMIN: %w", err)
	}
	kill := func() { _ = cmd.Process.Kill() }
	context.AfterFunc(ctx, kill)
	if err = groups.add(cmd.Process.Pid); err != nil {
		kill()
	}
	_ = proceed.Close()
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode(), err
}

func runInit() (int, error) {
	if os.Getpid() != 1 {
		return 0, fmt.Errorf("%s is set outside a lab", stageVariable)
	}
	// Wait until the supervisor has moved this process into the lab's cgroups.
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return 0, err
	}
	var kit Kit
	if err := json.Unmarshal([]byte(os.Getenv(kitVariable)), &kit); err != nil {
		return 0, err
	}
	if err := errors.Join(maskHost(kit.dirs()), lowerMemlock()); err != nil {
		return 0, err
	}
	cmd := nextStage("inside")
	cmd.Env = append(cmd.Env, "TMPDIR="+tempDir)
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	// containerd's shims detach themselves, and so become children of PID 1.
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, fmt.Errorf("wait for %s: %w", strings.Join(os.Args, " "), err)
		}
		if pid == cmd.Process.Pid {
			return status.ExitStatus(), nil
		}
	}
}

// lowerMemlock leaves room to raise a container's limit, even where the hard limit cannot be.
func lowerMemlock() error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return err
	}
	limit.Cur = min(limit.Cur, 512<<10)
	return unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit)
}
