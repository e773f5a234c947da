// Command tool builds the named modules of test/tools, unless they are cached, and prints their directories.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/fabricwire/fabricwire/test/lab"
)

func main() {
	log.SetFlags(0)
	for _, name := range os.Args[1:] {
		dir, err := lab.Tool(context.Background(), name)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(dir)
	}
}
