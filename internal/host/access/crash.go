package access

import (
	"os"
	"os/signal"
	"runtime/debug"
	"runtime/pprof"
	"syscall"
)

// ShowStacks makes a panic print its stack, and SIGQUIT print all of them. The Go
// runtime hides both in a process that gained a capability from its file. Its own
// fatal errors still print only their message.
func ShowStacks() {
	debug.SetTraceback("single")
	quit := make(chan os.Signal, 1)
	signal.Notify(quit, syscall.SIGQUIT)
	go func() {
		<-quit
		_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 2)
		os.Exit(2)
	}()
}
