package health

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/atomicfile"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// recordLimit is far above any device's description.
const recordLimit = 1 << 20

// Memory has a file for each card that the node has had during this boot, so that
// a restart does not make a node that lost one look whole. Deleting the file accepts the loss.
//
// The two processes of an update share it without a lock: each file is replaced in one step, and either's version will do.
type Memory struct {
	dir string
	// stored has the cards that are known to have had a file, and whether that described a whole card.
	stored map[string]bool
}

// NewMemory returns the memory in the node plugin's directory. It touches no file yet.
func NewMemory(pluginDir, bootID string) *Memory {
	return &Memory{dir: filepath.Join(pluginDir, "cards", bootID), stored: map[string]bool{}}
}

// Dirs returns the directories in which a deleted file shows, parents first.
func (m *Memory) Dirs() []string { return []string{filepath.Dir(m.dir), m.dir} }

func (m *Memory) path(name string) string { return filepath.Join(m.dir, name+".json") }

// Names returns the cards that have a file.
func (m *Memory) Names() ([]string, error) {
	files, err := hostfs.List(os.DirFS(m.dir), ".")
	if err != nil {
		return nil, fmt.Errorf("list the cards in %s: %w", m.dir, err)
	}
	var names []string
	for _, file := range files {
		if name, isRecord := strings.CutSuffix(file, ".json"); isRecord {
			names = append(names, name)
		}
	}
	return names, nil
}

// Load returns the cards of this boot, with or without the Neuron devices. It drops those of other boots.
func (m *Memory) Load(neuron bool) ([]device.Device, error) {
	// What cannot be made or removed here does no harm, or fails again in Sync.
	_ = os.MkdirAll(m.dir, 0o775)
	for _, dir := range m.Dirs() {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if path := filepath.Join(dir, entry.Name()); atomicfile.IsScratch(entry.Name()) || dir != m.dir && path != m.dir {
				_ = os.RemoveAll(path)
			}
		}
	}
	names, err := m.Names()
	var cards []device.Device
	for _, name := range names {
		if d := m.load(name); neuron || d.Type != device.Neuron {
			cards, m.stored[name] = append(cards, d), d.Nodes != nil
		}
	}
	return cards, err
}

// load makes do with the name if the file is damaged.
func (m *Memory) load(name string) (d device.Device) {
	data, err := hostfs.Bytes(os.DirFS(m.dir), name+".json", recordLimit)
	switch {
	case err == nil && json.Unmarshal(data, &d) == nil && d.Name == name && d.Type != "":
		return d
	case strings.HasPrefix(name, string(device.Neuron)):
		return device.Device{Name: name, Type: device.Neuron}
	}
	return device.Device{Name: name, Type: device.Other}
}

// Forget deletes a card's file, which the running plugin notices.
func (m *Memory) Forget(name string) error {
	if err := os.Remove(m.path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Sync makes the files equal to states. It returns the cards whose loss has been
// accepted: somebody has deleted their files, and a new scan does not find them.
func (m *Memory) Sync(states []State, scan func() (device.Snapshot, error)) (forgotten []string, err error) {
	names, err := m.Names()
	if err != nil {
		return nil, err
	}
	var errs []error
	listed := map[string]bool{}
	for _, s := range states {
		listed[s.Name] = true
		whole, stored := m.stored[s.Name]
		deleted := stored && !slices.Contains(names, s.Name)
		if deleted {
			now, err := scan()
			if err != nil {
				return nil, err
			}
			if !Has(now, s.Name) {
				forgotten = append(forgotten, s.Name)
				continue
			}
		}
		if isWhole := s.Nodes != nil && s.Code != Lost; stays(s.Device) && (!stored || deleted || isWhole && !whole) {
			errs = append(errs, m.store(s.Device, isWhole))
		}
	}
	for name := range m.stored {
		if !listed[name] {
			delete(m.stored, name)
			errs = append(errs, m.Forget(name))
		}
	}
	return forgotten, errors.Join(errs...)
}

func (m *Memory) store(d device.Device, whole bool) error {
	delete(m.stored, d.Name) // a file that could not be written must not pass for a deleted one
	data, err := json.Marshal(d)
	if err == nil {
		err = atomicfile.WriteWithDir(m.path(d.Name), data, 0o660)
	}
	if err == nil {
		m.stored[d.Name] = whole
	}
	return err
}

// Has reports whether the host has a device of that name, usable or not.
func Has(host device.Snapshot, name string) bool {
	_, usable := host.Find(name)
	return usable || slices.ContainsFunc(host.Skipped, func(s device.Skipped) bool { return s.Name == name })
}
