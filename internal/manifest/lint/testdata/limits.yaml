apiVersion: v1
kind: Pod
metadata: {name: other-cards}
spec:
  containers:
  - name: c # want warning small-shm
    image: i
    securityContext: {privileged: true} # want warning needless-privilege
    env: [{name: NCCL_IB_DISABLE, value: "1"}] # want error harmful-env
    resources: {limits: {rdma/hca_shared_devices_a: 1}}
---
apiVersion: v1
kind: Pod
metadata: {name: counts}
spec:
  hostIPC: true
  containers:
  - {name: half, image: i, resources: {limits: {rdma/ib: 500m}}} # want error invalid-count
  - {name: unequal, image: i, resources: {limits: {rdma/ib: 2}, requests: {rdma/ib: 1}}} # want error invalid-count
  - {name: no-limit, image: i, resources: {requests: {rdma/ib: 1}}} # want error invalid-count
  - {name: quoted, image: i, resources: {limits: {rdma/ib: "2"}, requests: {rdma/ib: 2}}}
  - {name: variable, image: i, resources: {limits: {rdma/ib: $(CARDS)}}}
---
apiVersion: v1
kind: Pod
metadata: {name: pinned-to-cards-that-read}
spec:
  hostIPC: true
  nodeSelector: {node.kubernetes.io/instance-type: ml.p5.48xlarge}
  containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}, env: [{name: FI_EFA_USE_DEVICE_RDMA, value: "1"}]}]
---
apiVersion: v1
kind: Pod
metadata: {name: pinned-to-cards-that-do-not}
spec:
  hostIPC: true
  nodeSelector: {karpenter.k8s.aws/instance-family: g5}
  containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}, env: [{name: FI_EFA_USE_DEVICE_RDMA, value: "1"}]}] # want error harmful-env
---
apiVersion: v1
kind: Pod
metadata: {name: either}
spec:
  hostIPC: true
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [matchExpressions: [{key: node.kubernetes.io/instance-type, operator: In, values: [p4d.24xlarge, c5n.18xlarge]}]]
  containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}, env: [{name: FI_EFA_USE_DEVICE_RDMA, value: "1"}]}] # want warning harmful-env
---
apiVersion: v1
kind: Pod
metadata:
  name: excused
  annotations: {fabricwire.io/lint-ignore: "small-shm, needless-privilege"}
spec:
  containers:
  - {name: c, image: i, securityContext: {privileged: true}, resources: {limits: {vpc.amazonaws.com/efa: 1}}} # want warning missing-hugepages
---
apiVersion: v1
kind: Pod
metadata: {name: not-excused}
spec: {containers: [{name: c, image: i, resources: {limits: {rdma/hca: 1}}}]} # want warning small-shm
