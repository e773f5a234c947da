package workload

import (
	"regexp"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
)

// A Fabric is a set of the kinds of verbs device.
type Fabric int

// The kinds of verbs device. RDMA is all but EFA.
const (
	EFA Fabric = 1 << iota
	RDMA
)

var (
	efaWord  = regexp.MustCompile(`(?:^|[^a-z])efas?(?:$|[^a-z])`)
	rdmaWord = regexp.MustCompile(`(?:^|[^a-z])(?:rdma|infiniband|roce)(?:$|[^a-z])`)
)

// fabricOf tells from its words what a class or claim is for. Clusters add classes of their own, so no list would do.
func fabricOf(name string) Fabric {
	switch {
	case efaWord.MatchString(name):
		return EFA
	case rdmaWord.MatchString(name):
		return RDMA
	}
	return 0
}

// A Claim is a ResourceClaim or a ResourceClaimTemplate.
type Claim struct {
	Object
	Devices *source.Node
	// Requests holds what each request is for, by name.
	Requests map[string]Fabric
	Fabric   Fabric
}

// Claims returns the claims and claim templates under root.
func Claims(root *source.Node) []*Claim {
	var claims []*Claim
	for n, object := range Walk(root) {
		if n != object.Node || object.Kind != "ResourceClaim" && object.Kind != "ResourceClaimTemplate" {
			continue
		}
		claim := &Claim{Object: object, Devices: n.Get("spec", "devices"), Requests: map[string]Fabric{}}
		if object.Kind == "ResourceClaimTemplate" {
			claim.Devices = n.Get("spec", "spec", "devices")
		}
		for _, request := range claim.Devices.Items("requests") {
			var fabric Fabric
			for _, alternative := range Alternatives(request) {
				fabric |= fabricOf(alternative.Text("deviceClassName"))
			}
			claim.Requests[request.Text("name")] = fabric
			claim.Fabric |= fabric
		}
		claims = append(claims, claim)
	}
	return claims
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

// A Catalog resolves pods' references to the claims that stand in the same files.
type Catalog map[catalogKey]*Claim

type catalogKey struct{ kind, namespace, name string }

// anyNamespace is no valid name. An object without a namespace goes wherever kubectl is pointed.
const anyNamespace = "*"

// Add enters the claims of a file.
func (c Catalog) Add(file *source.File) {
	for _, doc := range file.Documents {
		for _, claim := range Claims(doc.Root) {
			c[catalogKey{claim.Kind, claim.Namespace, claim.Name}] = claim
			c[catalogKey{claim.Kind, anyNamespace, claim.Name}] = claim
		}
	}
}

// Find returns the claim or template that an object in the namespace would get under that name, or nil.
func (c Catalog) Find(kind, namespace, name string) *Claim {
	if claim := c[catalogKey{kind, namespace, name}]; claim != nil {
		return claim
	}
	if namespace == "" {
		return c[catalogKey{kind, anyNamespace, name}]
	}
	return c[catalogKey{kind, "", name}]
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
		return fabricOf(Short(request))
	}
	return fabricOf(Short(item.Text("name")) + " " + Short(item.Text("resourceClaimName")) + " " + Short(item.Text("resourceClaimTemplateName")))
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
