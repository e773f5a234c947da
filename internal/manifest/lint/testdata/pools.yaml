apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: known-by-name}
spec: {spec: {devices: {requests: [{name: a, exactly: {deviceClassName: ib.fabricwire.io}}]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: known-by-name}
spec:
  hostIPC: true
  resourceClaims: [{name: a, resourceClaimTemplateName: known-by-name}]
  containers:
  - name: main
    image: i
    resources: {claims: [{name: a}], limits: {rdma/hca: 1}}
    env: [{name: NCCL_IB_DISABLE, value: "1"}] # want error harmful-env
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: unknown}
spec: {spec: {devices: {requests: [{name: a, exactly: {deviceClassName: storage.fabricwire.io}}]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: unknown}
spec: # want info not-checked
  hostIPC: true
  resourceClaims: [{name: a, resourceClaimTemplateName: unknown}]
  containers:
  - name: main
    image: i
    resources: {claims: [{name: a}]}
    env: [{name: NCCL_IB_DISABLE, value: "1"}]
    securityContext: {privileged: true} # want warning needless-privilege
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: manager}
spec: {spec: {devices: {requests: [{name: a, exactly: {deviceClassName: umad.fabricwire.io}}]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: manager}
spec:
  hostIPC: true
  resourceClaims: [{name: a, resourceClaimTemplateName: manager}]
  containers:
  - name: main
    image: i
    resources: {claims: [{name: a}]}
    securityContext: {privileged: true} # want warning needless-privilege
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: no-cards}
spec: {spec: {devices: {requests: [{name: a, exactly: {deviceClassName: neuron.fabricwire.io}}]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: no-cards}
spec:
  hostIPC: true
  resourceClaims: [{name: a, resourceClaimTemplateName: no-cards}]
  containers:
  - name: main
    image: i
    resources: {claims: [{name: a}]}
    securityContext: {privileged: true}
---
apiVersion: v1
kind: Pod
metadata: {name: limits-of-pools}
spec:
  hostIPC: true
  containers:
  - name: efas # want warning missing-hugepages
    image: i
    resources: {limits: {example.com/fast-efa: 4}}
    env: [{name: FI_PROVIDER, value: tcp}] # want error harmful-env
  - name: infiniband
    image: i
    resources: {limits: {example.com/sriov_ib: 1}}
    securityContext: {privileged: true} # want warning needless-privilege
  - name: no-cards
    image: i
    resources: {limits: {ib.example.com/licence: 1, example.com/default-library: 1}}
    securityContext: {privileged: true}
