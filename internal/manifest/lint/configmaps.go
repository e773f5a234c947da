package lint

import (
	"maps"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/settings"
)

// configMaps holds the ConfigMaps of some files.
type configMaps map[configMapKey]configMap

type configMapKey struct{ namespace, name string }

// A configMap has the entries that are named like a library's variable. It is nil if there are several of that name
// which differ in those, as in the overlays of one base.
type configMap map[string]string

// anyNamespace is no valid name. An object without a namespace goes wherever kubectl is pointed.
const anyNamespace = "*"

func configMapsOf(files ...*source.File) configMaps {
	m := configMaps{}
	for _, file := range files {
		for _, doc := range file.Documents {
			for object := range workload.Objects(doc.Root, "ConfigMap") {
				m.add(object)
			}
		}
	}
	return m
}

func (m configMaps) add(object workload.Object) {
	entries := configMap{}
	for _, entry := range object.Node.Fields("data") {
		if settings.Known(entry.Key) {
			entries[entry.Key] = entry.Value
		}
	}
	for _, key := range []configMapKey{{object.Namespace, object.Name}, {anyNamespace, object.Name}} {
		if other, taken := m[key]; !taken {
			m[key] = entries
		} else if !maps.Equal(other, entries) {
			m[key] = nil
		}
	}
}

func (m configMaps) find(namespace, name string) configMap {
	if entries, found := m[configMapKey{namespace, name}]; found {
		return entries
	}
	if namespace == "" {
		return m[configMapKey{anyNamespace, name}]
	}
	return m[configMapKey{"", name}]
}

// settingsFrom returns what a container's envFrom sets, on the lines that name the ConfigMaps, and the names of those
// that it cannot tell. One in the pod's own file goes before those in others.
func (l *linter) settingsFrom(pod *workload.Pod, c workload.Container) (byName map[string]setting, unread []*source.Node) {
	byName = map[string]setting{}
	for _, from := range c.Items("envFrom") {
		name := from.Get("configMapRef", "name")
		if name == nil {
			continue
		}
		entries := l.ownConfigMaps.find(pod.Owner.Namespace, name.Value)
		if entries == nil {
			entries = l.configMaps.find(pod.Owner.Namespace, name.Value)
		}
		if entries == nil || from.Text("prefix") != "" {
			unread = append(unread, name)
			for key, s := range byName {
				s.conditional = true // It may be overridden.
				byName[key] = s
			}
			continue
		}
		for key, value := range entries {
			byName[key] = newSetting(key, value, name.Line)
		}
	}
	return byName, unread
}
