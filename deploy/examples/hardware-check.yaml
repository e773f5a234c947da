# Two restricted pods with one EFA each, on different nodes if there are two.
# docs/testing.md#try-it-on-a-real-efa says what to run in them.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: efa-check
spec:
  spec:
    devices:
      requests:
        - name: efa
          exactly: {deviceClassName: efa.fabricwire.io, count: 1}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: efa-check
  annotations: {fabricwire.io/lint-ignore: several-zones} # The checklist starts with nodes in one zone.
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels {app: efa-check}
  template:
    metadata:
      labels: *labels
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      tolerations:
        - {key: aws.amazon.com/efa, operator: Exists}
        - {key: aws.amazon.com/neuron, operator: Exists}
        - {key: nvidia.com/gpu, operator: Exists}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: *labels}}
      resourceClaims:
        - {name: efa, resourceClaimTemplateName: efa-check}
      initContainers:
        - name: tools
          image: registry.example.com/fabricwire:0.2.0
          securityContext: &restricted {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          args: [check, --install=/tools]
          volumeMounts:
            - {name: tools, mountPath: /tools}
      containers:
        - name: job
          image: registry.example/job:1
          securityContext: *restricted
          command: [sleep, "3600"]
          env:
            - {name: FI_EFA_USE_HUGE_PAGE, value: "0"} # so that the nodes need none
            - {name: FI_EFA_ENABLE_SHM_TRANSFER, value: "0"} # so that two pods on one node use the cards
          resources:
            claims: [{name: efa}]
          volumeMounts:
            - {name: tools, mountPath: /tools}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: tools
          emptyDir: {}
        - name: shm
          emptyDir: {medium: Memory}
