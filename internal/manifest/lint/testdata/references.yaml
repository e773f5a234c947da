apiVersion: v1
kind: Pod
metadata: {name: references, namespace: a}
spec:
  hostIPC: true
  resources: {limits: {hugepages-2Mi: 1Gi}}
  resourceClaims:
  - {name: used, resourceClaimTemplateName: pair}
  - {name: by-init, resourceClaimTemplateName: pair}
  - {name: forgotten, resourceClaimTemplateName: pair} # want error unused-claim
  - {name: network, resourceClaimTemplateName: default-route}
  - {name: rdma, resourceClaimName: elsewhere} # want warning unused-claim, want info not-checked
  initContainers:
  - {name: init, image: i, resources: {claims: [{name: by-init}]}}
  containers:
  - name: typos
    image: i
    resources:
      claims:
      - name: usde # want error undefined-claim
      - {name: used, request: nick} # want error undefined-claim
  - name: both
    image: i
    resources:
      claims: [{name: used}]
      limits:
        vpc.amazonaws.com/efa: ${EFA} # want error both-apis
  - name: beside-a-claim
    image: i
    resources: {limits: {vpc.amazonaws.com/efa: 1}} # want error both-apis
  - name: zero
    image: i
    resources: {claims: [{name: used}], limits: {vpc.amazonaws.com/efa: "0"}}
---
apiVersion: v1
kind: Pod
metadata: {name: only-the-gpu, namespace: a}
spec:
  hostIPC: true
  resources: {limits: {hugepages-2Mi: 1Gi}}
  resourceClaims: [{name: used, resourceClaimTemplateName: pair}]
  containers:
  - name: main
    image: i
    resources: {claims: [{name: used, request: gpu}], limits: {vpc.amazonaws.com/efa: 1}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: pair}
spec:
  spec:
    devices:
      requests:
      - {name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}
      - {name: nic, exactly: {deviceClassName: efa.networking.k8s.aws, count: $EFA}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: default-route, namespace: b}
spec: {spec: {devices: {requests: [{name: nic, exactly: {deviceClassName: efa.fabricwire.io}}]}}}
