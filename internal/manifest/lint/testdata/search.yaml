apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: eight}
spec: {spec: {devices: {requests: [{name: efa, exactly: {deviceClassName: efa.fabricwire.io, count: 8}}]}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: root}
spec:
  spec:
    devices:
      requests: [{name: efa, exactly: {deviceClassName: efa.fabricwire.io, count: 4}}]
      constraints: [{matchAttribute: resource.kubernetes.io/pcieRoot}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpus}
spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com, count: 8}}]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: sixteen}
spec:
  hostIPC: true
  resources: {limits: {hugepages-2Mi: 1Gi}}
  resourceClaims: [{name: a, resourceClaimTemplateName: eight}, {name: b, resourceClaimTemplateName: eight}] # want error slow-claim
  containers: [{name: main, image: i, resources: {claims: [{name: a}, {name: b}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: three-roots}
spec:
  hostIPC: true
  resources: {limits: {hugepages-2Mi: 1Gi}}
  resourceClaims: # want warning slow-claim
  - {name: a, resourceClaimTemplateName: root}
  - {name: b, resourceClaimTemplateName: root}
  - {name: c, resourceClaimTemplateName: root}
  containers: [{name: main, image: i, resources: {claims: [{name: a}, {name: b}, {name: c}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: beside-gpus}
spec:
  hostIPC: true
  resources: {limits: {hugepages-2Mi: 1Gi}}
  resourceClaims: [{name: a, resourceClaimTemplateName: gpus}, {name: b, resourceClaimTemplateName: eight}]
  containers: [{name: main, image: i, resources: {claims: [{name: a}, {name: b}]}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: nine-alike}
spec:
  devices:
    requests: # want error slow-claim
    - {name: a, exactly: &any {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].type == 'efa'"}}]}}
    - {name: b, exactly: *any}
    - {name: c, exactly: *any}
    - {name: d, exactly: *any}
    - {name: e, exactly: *any}
    - {name: f, exactly: *any}
    - {name: g, exactly: *any}
    - {name: h, exactly: *any}
    - {name: i, exactly: *any}
