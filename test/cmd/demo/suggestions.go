package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/test/lab"
)

const poolValues = `# docs/install.md explains these. Change them, and run helm upgrade again.
devices:
  exclude: [%s]
  withholdDegraded: false
pools:
  - name: mine
    include: ["ibName=*"]
    extendedResourceName: example.com/cards
    shares: 8
    allCards: true
`

const poolPod = `apiVersion: v1
kind: Pod
metadata: {name: all-cards}
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [ls, /dev/infiniband]
      resources:
        limits: {example.com/cards: 1}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
`

// suggest prints what to try on a simulated machine's cards, and puts the files for that into dir.
func suggest(l *lab.Lab, dir string) error {
	machine, err := simulate.Lookup(l.Options.Machine)
	if err != nil || len(machine.NICs) == 0 {
		return err
	}
	for _, f := range faultsOf(machine) {
		file := filepath.Join(dir, f.file)
		fmt.Printf("touch %s   # until you remove the file, this %s\n", file, f.effect)
		go func() { log.Fatalf("change the hardware: %v", f.follow(file)) }()
	}
	fmt.Printf("fabricwire cordon %[1]s %[2]s --reason 'a test'\nfabricwire uncordon %[1]s\n", lab.NodeName, machine.NICs[0].IBName)

	excluded, effect := "", "makes a pool"
	if len(machine.NICs) > 1 {
		name := machine.NICs[len(machine.NICs)-1].IBName
		excluded, effect = "ibName="+name, "excludes "+name+", and makes a pool of the rest"
	}
	values, pod := filepath.Join(dir, "values.yaml"), filepath.Join(dir, "pod.yaml")
	fmt.Printf("helm upgrade %s %s --namespace %s --reuse-values --values %s   # %s\n",
		lab.Release, filepath.Join(l.Kit.Repository, "deploy/helm/fabricwire"), lab.DriverNamespace, values, effect)
	fmt.Printf("kubectl apply -f %s   # one unit gives it all the pool's cards, as kubectl logs all-cards shows\n", pod)
	return errors.Join(writeForUser(values, fmt.Sprintf(poolValues, excluded)), writeForUser(pod, poolPod))
}

// writeForUser lets the user edit a file that root makes. Only they can enter its directory.
func writeForUser(path, content string) error {
	return errors.Join(os.WriteFile(path, []byte(content), 0o600), os.Chmod(path, 0o666))
}
