# NCCL's all-reduce test on two whole p5.48xlarge nodes. It needs Kubeflow's MPI Operator, NVIDIA's DRA driver, and your
# image with nccl-tests, aws-ofi-nccl, and an sshd that user 1000 can run with /home/mpiuser/.sshd_config.
# The templates come from `fabricwire template --simulate p5.48xlarge --gpus 8`. A claim holds 32 devices, so there are two.
# A whole machine: 8 GPUs with 32 EFAs. A node holds 1 such pod.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-6-efa-24-6a91e5
spec:
  spec:
    devices:
      requests:
      - {name: efa-0-0, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 0"}}]}}
      - {name: efa-0-1, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 1"}}]}}
      - {name: efa-0-2, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 2"}}]}}
      - {name: efa-0-3, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 3"}}]}}
      - name: gpu-0
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - {name: efa-1-0, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 4"}}]}}
      - {name: efa-1-1, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 5"}}]}}
      - {name: efa-1-2, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 6"}}]}}
      - {name: efa-1-3, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 7"}}]}}
      - name: gpu-1
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - {name: efa-2-0, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 8"}}]}}
      - {name: efa-2-1, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 9"}}]}}
      - {name: efa-2-2, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 10"}}]}}
      - {name: efa-2-3, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 11"}}]}}
      - name: gpu-2
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - {name: efa-3-0, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 12"}}]}}
      - {name: efa-3-1, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 13"}}]}}
      - {name: efa-3-2, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 14"}}]}}
      - {name: efa-3-3, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 15"}}]}}
      - name: gpu-3
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - {name: efa-4-0, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 16"}}]}}
      - {name: efa-4-1, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 17"}}]}}
      - {name: efa-4-2, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 18"}}]}}
      - {name: efa-4-3, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 19"}}]}}
      - name: gpu-4
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - {name: efa-5-0, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 20"}}]}}
      - {name: efa-5-1, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 21"}}]}}
      - {name: efa-5-2, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 22"}}]}}
      - {name: efa-5-3, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 23"}}]}}
      - name: gpu-5
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      constraints:
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests: [efa-0-0, efa-0-1, efa-0-2, efa-0-3, gpu-0]
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests: [efa-1-0, efa-1-1, efa-1-2, efa-1-3, gpu-1]
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests: [efa-2-0, efa-2-1, efa-2-2, efa-2-3, gpu-2]
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests: [efa-3-0, efa-3-1, efa-3-2, efa-3-3, gpu-3]
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests: [efa-4-0, efa-4-1, efa-4-2, efa-4-3, gpu-4]
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests: [efa-5-0, efa-5-1, efa-5-2, efa-5-3, gpu-5]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-2-efa-8-24c76c
spec:
  spec:
    devices:
      requests:
      - {name: efa-0-0, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 24"}}]}}
      - {name: efa-0-1, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 25"}}]}}
      - {name: efa-0-2, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 26"}}]}}
      - {name: efa-0-3, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 27"}}]}}
      - name: gpu-0
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - {name: efa-1-0, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 28"}}]}}
      - {name: efa-1-1, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 29"}}]}}
      - {name: efa-1-2, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 30"}}]}}
      - {name: efa-1-3, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 31"}}]}}
      - name: gpu-1
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      constraints:
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests: [efa-0-0, efa-0-1, efa-0-2, efa-0-3, gpu-0]
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests: [efa-1-0, efa-1-1, efa-1-2, efa-1-3, gpu-1]
---
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: nccl-tests
spec:
  slotsPerWorker: 8
  sshAuthMountPath: /home/mpiuser/.ssh
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
          - name: launcher
            image: example.com/nccl-tests
            command: [mpirun, -n, "16", --bind-to, none, -x, NCCL_DEBUG=INFO, all_reduce_perf, -b, "8", -e, 16G, -f, "2", -g, "1"]
            securityContext: &restricted
              runAsUser: 1000
              runAsNonRoot: true
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
              seccompProfile: {type: RuntimeDefault}
    Worker:
      replicas: 2
      template:
        metadata:
          labels: &peers {app: nccl-tests}
        spec:
          affinity: # EFA traffic does not leave a zone.
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
              - {topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: *peers}}
          nodeSelector:
            node.kubernetes.io/instance-type: p5.48xlarge
          tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          resourceClaims:
          - name: devices
            resourceClaimTemplateName: gpu-6-efa-24-6a91e5
          - name: devices-2
            resourceClaimTemplateName: gpu-2-efa-8-24c76c
          containers:
          - name: worker
            image: example.com/nccl-tests
            command: [/usr/sbin/sshd, -De, -f, /home/mpiuser/.sshd_config]
            securityContext: *restricted
            resources:
              claims:
              - name: devices
              - name: devices-2
              limits:
                memory: 256Gi
                hugepages-2Mi: 5120Mi
            volumeMounts:
            - {name: shm, mountPath: /dev/shm}
          volumes:
          - name: shm
            emptyDir: {medium: Memory}
