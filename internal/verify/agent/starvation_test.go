package agent

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/internal/verify/wire"
)

// stat is /proc/stat after one of three processors has lost that much more time, and another half of that.
func stat(stolen time.Duration) string {
	const line = "%s 1 2 3 4 5 6 7 %d 9 10\n"
	ticks := stolen.Milliseconds() / 10
	return fmt.Sprintf(line+line+line+line, "cpu ", 27000+ticks*3/2, "cpu0", 9000, "cpu1", 9000+ticks, "cpu2", 9000+ticks/2)
}

func TestAProgramsProcessorTimeIsReadBeforeItIsReaped(t *testing.T) {
	cmd := exec.Command("sh", "-c", "sleep 0.01; exit 3")
	testkit.Must(t, cmd.Start())
	spent := awaitExit(cmd.Process.Pid)
	if err := cmd.Wait(); spent.ran <= 0 || cmd.ProcessState.ExitCode() != 3 {
		t.Errorf("it spent %+v and ended with %v", spent, err)
	}
	for spent, want := range map[processorTime]bool{
		{}: false, {time.Millisecond, 100 * time.Millisecond}: false, {10 * time.Second, 10 * time.Second}: false, {time.Second, 19 * time.Second}: true,
	} {
		if spent.starved() != want {
			t.Errorf("%+v: want starved to be %t", spent, want)
		}
	}
}

func TestARunIsStarvedIfTheHypervisorTookItsTime(t *testing.T) {
	for name, script := range map[string]string{
		"steal time": fmt.Sprintf("echo '%s' >$STAT; exit 1", stat(time.Hour)),
		"a pause":    "kill -STOP $PPID; sleep 6; kill -CONT $PPID; exit 1",
	} {
		t.Run(name, func(t *testing.T) {
			requests, replies := serve(t, script)
			testkit.Must(t, requests.Write(wire.Request{Key: key, ID: 1, Start: start("card", time.Hour)}))
			if done := (<-replies).Done; done.Failure == "" || !done.Starved || done.Took <= 0 {
				t.Errorf("got %+v", done)
			}
		})
	}
}

func TestANodeThatRunsLosesOnlyItsStealTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		files := fstest.MapFS{"proc/stat": {Data: []byte(stat(0))}}
		stop := watchNode(files)
		time.Sleep(20 * time.Second)
		files["proc/stat"].Data = []byte(stat(4 * time.Second))
		if got, want := stop(), (nodeTime{passed: 20 * time.Second, stolen: 4 * time.Second}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestOnlyALargeLossExcusesACard(t *testing.T) {
	const s = time.Second
	for _, c := range []struct {
		nodeTime
		failed, want bool
	}{
		{nodeTime{passed: 20 * s}, true, false},
		{nodeTime{passed: 20 * s, stolen: 8 * s, paused: 8 * s}, true, false},
		{nodeTime{passed: 20 * s, stolen: 12 * s}, true, true},
		{nodeTime{passed: 45 * s, paused: 44 * s}, true, true},
		{nodeTime{passed: 2 * s, paused: 2 * s}, true, false},
		{nodeTime{passed: s, stolen: s / 3}, false, true},
		{nodeTime{passed: 4 * s, stolen: s / 3}, false, false},
		{nodeTime{passed: s / 50, stolen: s / 100}, false, false},
	} {
		if c.starved(c.failed) != c.want {
			t.Errorf("%+v", c)
		}
	}
}

func TestACardIsReceivingOnlyIfDataArrivesLateInTheRun(t *testing.T) {
	for arrival, want := range map[time.Duration]bool{time.Second: false, 15 * time.Second: true} {
		host := newHost(t, "")
		synctest.Test(t, func(t *testing.T) {
			e := &end{Start: *start("card", 20*time.Second), host: host}
			time.AfterFunc(arrival, func() { _ = os.WriteFile(os.Getenv("COUNTER"), []byte("4096"), 0o644) })
			if e.watchCard(t.Context(), host.snapshot.Devices[0]); e.receiving.Load() != want {
				t.Errorf("with data after %s, want receiving to be %t", arrival, want)
			}
		})
	}
}
