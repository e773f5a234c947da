apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: card}
spec: {spec: {devices: {requests: [{name: a, exactly: {deviceClassName: rdma.fabricwire.io}}]}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: card}
spec: {devices: {requests: [{name: a, exactly: {deviceClassName: rdma.fabricwire.io}}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: hangs}
spec:
  nodeName: node-7
  hostIPC: true
  resourceClaims: [{name: a, resourceClaimTemplateName: card}] # want error unscheduled-claim
  containers: [{name: c, image: i, resources: {claims: [{name: a}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: joins-a-holder}
spec:
  nodeName: node-7
  hostIPC: true
  resourceClaims: [{name: a, resourceClaimName: card}]
  containers: [{name: c, image: i, resources: {claims: [{name: a}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: from-a-cluster, uid: 6f1c}
spec:
  nodeName: node-7
  hostIPC: true
  resourceClaims: [{name: a, resourceClaimTemplateName: card}]
  containers: [{name: c, image: i, resources: {claims: [{name: a}]}}]
