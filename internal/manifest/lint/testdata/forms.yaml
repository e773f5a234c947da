# Where there is no whole pod spec, what is written is checked, and the rest is said not to be.
apiVersion: flux-framework.org/v1alpha2
kind: MiniCluster
metadata: {name: own-fields}
spec: # want info not-checked
  size: 4
  containers:
  - image: i
    environment:
      FI_PROVIDER: tcp # want error harmful-env
    resources: {limits: {vpc.amazonaws.com/efa: 1}}
---
apiVersion: nvidia.com/v1alpha1
kind: DynamoGraphDeployment
metadata: {name: main-container}
spec:
  services:
    decode:
      resources: {limits: {custom: {vpc.amazonaws.com/efa: "16"}}} # want info not-checked
      extraPodSpec:
        mainContainer:
          env: [{name: FI_PROVIDER, value: tcp}] # want error harmful-env
        volumes: [{name: cards, hostPath: {path: /dev/infiniband}}] # want error hostpath-infiniband
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: patch}
spec:
  template:
    spec: # want info not-checked
      containers: [{name: c, resources: {claims: [{name: in-the-base}], requests: {rdma/ib: 1}}}]
---
- {op: add, path: /spec/containers/0/resources/limits/vpc.amazonaws.com~1efa, value: "1"} # want info not-checked
---
worker: {resources: {limits: {rdma/ib: 8}}} # want info not-checked
---
worker:
  resourceClaims:
  - {name: cards, resourceClaimTemplateName: efa-4} # want info not-checked
  - {name: gpus, resourceClaimTemplateName: gpu-8}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: asks-for-nothing}
spec: {hard: {requests.vpc.amazonaws.com/efa: 4}}
---
apiVersion: v1
kind: Pod
metadata: {name: elsewhere}
spec:
  hostIPC: true
  resourceClaims:
  - {name: a, resourceClaimTemplateName: some-rdma} # want info not-checked
  - {name: b, resourceClaimTemplateName: serve-cards} # want warning renamed-template
  - {name: c, resourceClaimTemplateName: gpu-channel}
  containers: [{name: c, image: i, resources: {claims: [{name: a}, {name: b}]}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: blue-serve-cards}
spec: {spec: {devices: {requests: [{name: nic, exactly: {deviceClassName: rdma.fabricwire.io}}]}}}
