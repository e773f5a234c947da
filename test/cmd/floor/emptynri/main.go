// Command emptynri is the least that an NRI plugin can do: it hears of each new container, and changes nothing.
// It is apart from the floor so that NRI's libraries do not count towards the floor's memory.
package main

import (
	"context"
	"flag"
	"log"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
)

type plugin struct{}

func (plugin) CreateContainer(context.Context, *api.PodSandbox, *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	return nil, nil, nil
}

func main() {
	socket := flag.String("nri-socket", api.DefaultSocketPath, "the runtime's NRI `socket`")
	flag.Parse()
	s, err := stub.New(plugin{}, stub.WithPluginName("empty"), stub.WithPluginIdx("90"), stub.WithSocketPath(*socket))
	if err == nil {
		err = s.Run(context.Background())
	}
	if err != nil {
		log.Fatal(err)
	}
}
