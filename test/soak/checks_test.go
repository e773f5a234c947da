package soak_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

func at(second int) time.Time { return time.Unix(int64(1000+second), 0) }

func TestEachCheckTellsRightFromWrong(t *testing.T) {
	// Cards a and b swap their numbers between the seconds 10 and 11.
	history := []layout{
		{span{until: at(11)}, map[string]string{"a": "0", "b": "1", "c": "2"}},
		{span{from: at(10)}, map[string]string{"a": "1", "b": "0", "c": "2"}},
	}
	down := []span{{at(20), at(30)}}
	bare := func(claim string, created int, card string, nodes ...string) holder {
		return holder{container{nodes: nodes, memlock: memlock, creating: span{at(created), at(created)}, alive: span{at(created), at(created + 10)}}, allotment{claim, []string{card}}}
	}
	adjusted := func(h holder) holder {
		h.memlocks = append(slices.Clone(h.memlocks), memlock)
		return h
	}
	low := func(h holder) holder {
		h.memlock = 512 << 10
		return h
	}
	bystander := func(nodes ...string) holder { return low(holder{container: bare("", 25, "", nodes...).container}) }
	// warning follows the soak: an Event is looked for only if the holder is outdated.
	warning := func(h holder, reason string, second int) error {
		if since, outdated := h.outdatedSince(history); outdated {
			return checkWarned(h, since, []corev1.Event{{Reason: reason, LastTimestamp: metav1.NewTime(at(second))}})
		}
		return nil
	}
	offer := func(devices ...resourcev1.Device) error {
		return checkSlices([]resourcev1.ResourceSlice{{Spec: resourcev1.ResourceSliceSpec{Devices: devices}}}, history[1])
	}
	a, b, c, d := resourcev1.Device{Name: "a"}, resourcev1.Device{Name: "b"}, resourcev1.Device{Name: "c"}, resourcev1.Device{Name: "d"}
	tainted := func(d resourcev1.Device) resourcev1.Device {
		d.Taints = []resourcev1.DeviceTaint{{Key: "lost"}}
		return d
	}
	leftover := func(name string) error {
		dir := t.TempDir()
		testkit.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		testkit.Must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o644))
		return checkTidy(claimFiles(dir+"/cdi", dir+"/plugin"), "")
	}
	idle := footprint{goroutines: 50, heapKiB: 3000}

	for name, err := range map[string]error{
		"two pods of one claim":                     checkExclusive(bare("x", 1, "a", "0"), bare("x", 2, "a", "0"), history),
		"one card in turns":                         checkExclusive(bare("x", 1, "c", "2"), bare("y", 12, "c", "2"), history),
		"a number that passed to another card":      checkExclusive(bare("x", 5, "a", "0"), bare("y", 12, "b", "0"), history),
		"the old number during the change":          checkDevices(adjusted(bare("x", 10, "a", "0")), history, down),
		"the old number while the plugin is down":   checkDevices(bare("x", 25, "a", "0"), history, down),
		"a bystander with nothing":                  checkDevices(bystander(), history, down),
		"the hook's limit while the plugin is down": checkMemlock(bare("x", 25, "a", "1"), down),
		"a bystander with a low limit":              checkMemlock(bystander(), down),
		"no Event for a card that kept its number":  warning(bare("x", 5, "c", "2"), "Started", 5),
		"an Event after the change":                 warning(bare("x", 5, "a", "0"), "DeviceChanged", 10),
		"a lost card as a tainted entry":            offer(a, b, c, tainted(d)),
		"a holder from before the cordon":           checkNoNewHolder(map[string]string{"x": "a", "y": "b"}, map[string]string{"x": ""}, []string{"a"}),
		"the lock file":                             leftover("plugin/serialize.lock"),
		"a heap within the allowance":               checkFootprint(idle, footprint{50, 3000 + heapAllowance}),
	} {
		if err != nil {
			t.Errorf("%s is a violation: %v", name, err)
		}
	}
	for name, err := range map[string]error{
		"one card in two claims":                     checkExclusive(bare("x", 1, "a", "0"), bare("y", 2, "a", "0"), history),
		"one card under two numbers":                 checkExclusive(bare("x", 5, "a", "0"), bare("y", 12, "a", "1"), history),
		"another claim's node":                       checkExclusive(bare("x", 1, "a", "0"), bare("y", 2, "b", "0"), history),
		"the old number from a plugin that runs":     checkDevices(bare("x", 15, "a", "0"), history, down),
		"the old number that a plugin let through":   checkDevices(adjusted(bare("x", 25, "a", "0")), history, down),
		"no device while the plugin is down":         checkDevices(bare("x", 25, "a"), history, down),
		"a foreign device while the plugin is down":  checkDevices(bare("x", 25, "a", "2"), history, down),
		"a device too many":                          checkDevices(bare("x", 1, "a", "0", "2"), history, down),
		"a bystander with a device":                  checkDevices(bystander("2"), history, down),
		"no limit from a plugin that runs":           checkMemlock(bare("x", 15, "a", "1"), down),
		"a low limit while the plugin is down":       checkMemlock(low(bare("x", 25, "a", "1")), down),
		"a bystander that a hook has raised":         checkMemlock(holder{container: bare("", 25, "").container}, down),
		"the limit twice":                            checkMemlock(adjusted(adjusted(bare("x", 25, "a", "1"))), down),
		"a bystander with the limit":                 checkMemlock(adjusted(bystander()), down),
		"another Event after a renumbering":          warning(bare("x", 5, "a", "0"), "Started", 12),
		"an Event from before the renumbering":       warning(bare("x", 5, "a", "0"), "DeviceChanged", 9),
		"an Event from before an outdated container": warning(bare("x", 25, "a", "0"), "DeviceChanged", 12),
		"no slice":                  checkSlices(nil, history[1]),
		"a sound card with a taint": offer(a, b, tainted(c)),
		"a lost card on offer":      offer(a, b, c, d),
		"a card on offer twice":     offer(a, a, b, c),
		"a new holder in a cordon":  checkNoNewHolder(map[string]string{"x": "a"}, nil, []string{"a"}),
		"a spec":                    leftover("cdi/x.json"),
		"a state file":              leftover("plugin/claims/x.json"),
		"a scratch file":            leftover("plugin/.scratch"),
		"a goroutine more":          checkFootprint(idle, footprint{51, 3000}),
		"a larger heap":             checkFootprint(idle, footprint{50, 3001 + heapAllowance}),
	} {
		if err == nil {
			t.Errorf("%s passes", name)
		}
	}
}
