// Command probe is the entry point of the lab's pods. It prints what its container has been given as
// one line of JSON, and then waits to be stopped. `probe once` exits instead.
package main

import (
	"encoding/json"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/fabricwire/fabricwire/test/lab/probe"
)

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	view, err := probe.Look()
	if err != nil {
		log.Fatal(err)
	}
	if err := json.NewEncoder(os.Stdout).Encode(view); err != nil {
		log.Fatal(err)
	}
	if len(os.Args) == 1 {
		<-stop
	}
}
