package lint

import (
	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/settings"
)

// configMaps holds, for each ConfigMap in the files, the entries that are named like a library's variable.
type configMaps map[configMapKey][]*source.Node

type configMapKey struct{ namespace, name string }

// anyNamespace is no valid name. An object without a namespace goes wherever kubectl is pointed.
const anyNamespace = "*"

// prefer lets a file's ConfigMaps take the place of other files' with the same names.
func (m configMaps) prefer(file *source.File) {
	for _, doc := range file.Documents {
		for object := range workload.Objects(doc.Root, "ConfigMap") {
			var entries []*source.Node
			for _, entry := range object.Node.Fields("data") {
				if settings.Known(entry.Key) {
					entries = append(entries, entry)
				}
			}
			m[configMapKey{object.Namespace, object.Name}], m[configMapKey{anyNamespace, object.Name}] = entries, entries
		}
	}
}

func (m configMaps) find(namespace, name string) (entries []*source.Node, found bool) {
	if entries, found = m[configMapKey{namespace, name}]; found {
		return entries, true
	}
	if namespace == "" {
		entries, found = m[configMapKey{anyNamespace, name}]
	} else {
		entries, found = m[configMapKey{"", name}]
	}
	return entries, found
}

// settingsFrom returns what a container's envFrom sets, on the lines that name the ConfigMaps, and the references that
// lead to none in the files.
func (m configMaps) settingsFrom(pod *workload.Pod, c workload.Container) (byName map[string]setting, absent []*source.Node) {
	byName = map[string]setting{}
	for _, from := range c.Items("envFrom") {
		name := from.Get("configMapRef", "name")
		if name == nil {
			continue
		}
		entries, found := m.find(pod.Owner.Namespace, name.Value)
		if !found || from.Text("prefix") != "" {
			absent = append(absent, name)
			continue
		}
		for _, entry := range entries {
			byName[entry.Key] = newSetting(entry.Key, entry.Value, name.Line)
		}
	}
	return byName, absent
}
