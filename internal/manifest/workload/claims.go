package workload

import (
	"cmp"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
)

// A Fabric is a set of the kinds of verbs device.
type Fabric int

// The kinds of verbs device. RDMA is all but EFA.
const (
	EFA Fabric = 1 << iota
	RDMA
	// Pooled marks the cards of a set that the administrator has defined. Alone, it stands for cards of an unknown kind.
	Pooled
)

var (
	efaWord  = regexp.MustCompile(`(?:^|[^a-z])efas?(?:$|[^a-z])`)
	rdmaWord = regexp.MustCompile(`(?:^|[^a-z])(?:rdma|infiniband|roce)(?:$|[^a-z])`)
	// These tell only in the name of a resource, or of a class that is known to be fabricwire's.
	verbsWord  = regexp.MustCompile(`(?:^|[^a-z])(?:ib|iwarp|umad)(?:$|[^a-z])`)
	chartClass = regexp.MustCompile(`(?:efa|rdma|umad|neuron)\.fabricwire\.io`)
)

// FabricOf tells from its words what a class, claim or resource is for. Clusters add their own, so no list would do.
func FabricOf(name string) Fabric {
	switch {
	case efaWord.MatchString(name):
		return EFA
	case rdmaWord.MatchString(name):
		return RDMA
	}
	return 0
}

// FabricOfResource tells what an extended resource is for. A pool's may have any name, so this too goes by words.
func FabricOfResource(name string) Fabric {
	_, short, extended := strings.Cut(name, "/")
	switch {
	case !extended:
		return 0
	case FabricOf(name) == 0 && verbsWord.MatchString(short):
		return RDMA
	}
	return FabricOf(name)
}

// A Class is what is known of a DeviceClass. It is zero for another driver's.
type Class struct {
	Fabric Fabric
	// Own is set if fabricwire is known to serve it, where Fabric may be a guess from its name.
	Own bool
}

// A Claim is a ResourceClaim or a ResourceClaimTemplate.
type Claim struct {
	Object
	Devices *source.Node
	// Requests holds what each request is for, by name.
	Requests map[string]Fabric
	// Class sums up the classes of all its requests.
	Class
}

// Alternatives returns the mappings that hold a request's class and count. There is one, unless it has firstAvailable.
func Alternatives(request *source.Node) []*source.Node {
	if list := request.Items("firstAvailable"); len(list) > 0 {
		return list
	}
	if exactly := request.Get("exactly"); exactly != nil {
		return []*source.Node{exactly}
	}
	return []*source.Node{request} // resource.k8s.io/v1beta1
}

// A Catalog resolves references to the claims and classes that stand in the same files.
type Catalog struct {
	claims  Names[*Claim]
	classes map[string]Class
}

// NewCatalog enters the classes and claims of some files.
func NewCatalog(files ...*source.File) Catalog {
	c := Catalog{claims: Names[*Claim]{}, classes: map[string]Class{}}
	for _, file := range files {
		for _, doc := range file.Documents {
			for object := range Objects(doc.Root, "DeviceClass") {
				c.classes[object.Name] = classOf(object)
			}
		}
	}
	for _, file := range files {
		c.Prefer(file)
	}
	return c
}

func classOf(object Object) Class {
	var selectors strings.Builder
	for _, selector := range object.Node.Items("spec", "selectors") {
		selectors.WriteString(selector.Text("cel", "expression") + " ")
	}
	if !strings.Contains(selectors.String(), api.DefaultDriver) {
		return Class{}
	}
	fabric := cmp.Or(FabricOf(object.Name), FabricOf(selectors.String()))
	if fabric == 0 && !strings.Contains(selectors.String(), string(api.Neuron)) {
		fabric = Pooled
	}
	return Class{Fabric: fabric, Own: true}
}

// fabricOfOwn judges the name of a class that the chart makes, for its deviceClasses or for a pool.
func fabricOfOwn(name string) Fabric {
	fabric := FabricOf(name)
	if fabric == 0 && verbsWord.MatchString(name) {
		fabric = RDMA
	}
	if name != api.AWSClass && !chartClass.MatchString(name) {
		fabric |= Pooled
	}
	return fabric
}

// Prefer lets a file's claims take the place of other files' claims with the same names.
func (c Catalog) Prefer(file *source.File) {
	for _, doc := range file.Documents {
		for _, claim := range c.Claims(doc.Root) {
			for _, key := range claim.Keys() {
				c.claims[key] = claim
			}
		}
	}
}

// Class judges a class that is the chart's by its name, one that is in the files by its selectors, and any other by the
// words of its name.
func (c Catalog) Class(name string) Class {
	name = Short(name)
	// Kustomize can add to either end of the name.
	if strings.Contains(name, "."+api.DefaultDriver) || name == api.AWSClass {
		return Class{Fabric: fabricOfOwn(name), Own: true}
	}
	if class, defined := c.classes[name]; defined {
		return class
	}
	return Class{Fabric: FabricOf(name)}
}

// Claims returns the claims and claim templates under root.
func (c Catalog) Claims(root *source.Node) []*Claim {
	var claims []*Claim
	for object := range Objects(root, "ResourceClaim", "ResourceClaimTemplate") {
		claim := &Claim{Object: object, Devices: object.Node.Get("spec", "devices"), Requests: map[string]Fabric{}}
		if object.Kind == "ResourceClaimTemplate" {
			claim.Devices = object.Node.Get("spec", "spec", "devices")
		}
		for _, request := range claim.Devices.Items("requests") {
			var fabric Fabric
			for _, alternative := range Alternatives(request) {
				class := c.Class(alternative.Text("deviceClassName"))
				fabric, claim.Own = fabric|class.Fabric, claim.Own || class.Own
			}
			claim.Requests[request.Text("name")] = fabric
			claim.Fabric |= fabric
		}
		claims = append(claims, claim)
	}
	return claims
}

// Objects yields the objects of some kinds under root.
func Objects(root *source.Node, kinds ...string) iter.Seq[Object] {
	return func(yield func(Object) bool) {
		for n, object := range Walk(root) {
			if n == object.Node && slices.Contains(kinds, object.Kind) && !yield(object) {
				return
			}
		}
	}
}

// Find returns the claim or template that an object in the namespace would get under that name, or nil.
func (c Catalog) Find(kind, namespace, name string) *Claim {
	return c.claims.Find(kind, namespace, name)
}

// Resolve returns what an item of pod's resourceClaims refers to, or nil if that is not in the files.
func (c Catalog) Resolve(pod *Pod, item *source.Node) *Claim {
	if name := item.Text("resourceClaimName"); name != "" {
		return c.Find("ResourceClaim", pod.Owner.Namespace, name)
	}
	return c.Find("ResourceClaimTemplate", pod.Owner.Namespace, item.Text("resourceClaimTemplateName"))
}

// FabricOfClaim tells what an item of pod's resourceClaims is for; if request is set, what that one request is for.
// A claim that is not in the files is judged by its name.
func (c Catalog) FabricOfClaim(pod *Pod, item *source.Node, request string) Fabric {
	claim := c.Resolve(pod, item)
	switch {
	case claim != nil && request != "":
		return claim.Requests[request]
	case claim != nil:
		return claim.Fabric
	case request != "":
		return FabricOf(Short(request))
	}
	return FabricOf(Short(item.Text("name")) + " " + Short(item.Text("resourceClaimName")) + " " + Short(item.Text("resourceClaimTemplateName")))
}

// Claimed tells what a container gets through the claims that it names.
func (c Catalog) Claimed(pod *Pod, container Container) Fabric {
	var fabric Fabric
	for _, use := range container.Items("resources", "claims") {
		if item := pod.Claims[use.Text("name")]; item != nil {
			fabric |= c.FabricOfClaim(pod, item, use.Text("request"))
		}
	}
	return fabric
}
