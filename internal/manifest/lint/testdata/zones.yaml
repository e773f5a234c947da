apiVersion: batch/v1
kind: Job
metadata: {name: anywhere}
spec: {parallelism: 4, template: {spec: {restartPolicy: Never, hostIPC: true, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}} # want warning several-zones
---
apiVersion: batch/v1
kind: Job
metadata: {name: alone}
spec: {parallelism: 1, template: {spec: {restartPolicy: Never, hostIPC: true, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: variable}
spec: {parallelism: $NODES, template: {spec: {restartPolicy: Never, hostIPC: true, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}} # want warning several-zones
---
apiVersion: batch/v1
kind: Job
metadata: {name: infiniband}
spec: {parallelism: 4, template: {spec: {restartPolicy: Never, hostIPC: true, containers: [{name: c, image: i, resources: {limits: {rdma/ib: 1, hugepages-2Mi: 1Gi}}}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: selector}
spec: {parallelism: 4, template: {spec: {restartPolicy: Never, hostIPC: true, nodeSelector: {topology.kubernetes.io/zone: $ZONE}, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: one-zone}
spec: {parallelism: 4, template: {spec: {restartPolicy: Never, hostIPC: true, affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [a]}]]}}}, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: two-zones}
spec: {parallelism: 4, template: {spec: {restartPolicy: Never, hostIPC: true, affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [a, b]}]]}}}, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}} # want warning several-zones
---
apiVersion: batch/v1
kind: Job
metadata: {name: together}
spec: {parallelism: 4, template: {spec: {restartPolicy: Never, hostIPC: true, affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [topologyKey: topology.kubernetes.io/zone]}}, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: queued}
spec: {parallelism: 4, template: {metadata: {annotations: {kueue.x-k8s.io/podset-required-topology: topology.kubernetes.io/zone}}, spec: {restartPolicy: Never, hostIPC: true, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: strangers}
spec: {replicas: 4, selector: {}, template: {spec: {restartPolicy: Never, hostIPC: true, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: one-of-each}
spec: {pytorchReplicaSpecs: {Master: {replicas: 1, template: &t {spec: {restartPolicy: Never, hostIPC: true, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}}, Worker: {replicas: 1, template: *t}}} # want warning several-zones
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: groups-of-one}
spec: {replicas: 4, leaderWorkerTemplate: {size: 1, workerTemplate: {spec: {restartPolicy: Never, hostIPC: true, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}}}
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: groups-of-two}
spec: {leaderWorkerTemplate: {size: 2, workerTemplate: {spec: {restartPolicy: Never, hostIPC: true, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}}} # want warning several-zones
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: each-in-its-own}
spec:
  pytorchReplicaSpecs:
    Master: {template: {spec: {hostIPC: true, nodeSelector: {topology.kubernetes.io/zone: a}, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}}
    Same: {template: {spec: {hostIPC: true, nodeSelector: {topology.kubernetes.io/zone: a}, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}}
    Variable: {template: {spec: {hostIPC: true, nodeSelector: {topology.kubernetes.io/zone: $ZONE}, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}}
    Worker: {template: {spec: {hostIPC: true, nodeSelector: {topology.kubernetes.io/zone: b}, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}} # want warning several-zones
