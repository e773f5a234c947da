package lint

import (
	"maps"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/settings"
)

// A configMap has the entries that are named like a library's variable. It is nil if there are several of that name
// which differ in those, as in the overlays of one base.
type configMap map[string]string

func configMapsOf(files ...*source.File) workload.Names[configMap] {
	m := workload.Names[configMap]{}
	for _, file := range files {
		for _, doc := range file.Documents {
			for object := range workload.Objects(doc.Root, "ConfigMap") {
				addConfigMap(m, object)
			}
		}
	}
	return m
}

func addConfigMap(m workload.Names[configMap], object workload.Object) {
	entries := configMap{}
	for _, entry := range object.Node.Fields("data") {
		if settings.Known(entry.Key) {
			entries[entry.Key] = entry.Value
		}
	}
	for _, key := range object.Keys() {
		if other, taken := m[key]; !taken {
			m[key] = entries
		} else if !maps.Equal(other, entries) {
			m[key] = nil
		}
	}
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
		entries := l.ownConfigMaps.Find("ConfigMap", pod.Owner.Namespace, name.Value)
		if entries == nil {
			entries = l.configMaps.Find("ConfigMap", pod.Owner.Namespace, name.Value)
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
