# NCCL's all-reduce test on two whole p5.48xlarge nodes. It needs Kubeflow's MPI Operator, NVIDIA's DRA driver, and your
# image with nccl-tests, aws-ofi-nccl, and an sshd that user 1000 can run with /home/mpiuser/.sshd_config.
# The templates come from `fabricwire template --simulate p5.48xlarge --gpus 8`. A claim holds 32 devices, so there are two.
# 8 GPUs with 32 EFAs, 4 in each of 8 PCIe roots.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-6-efa-24-numa-000011
spec:
  spec:
    devices:
      requests:
      - name: gpu-0
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - name: efa-0
        exactly:
          deviceClassName: efa.fabricwire.io
          count: 4
          selectors:
          - cel:
              expression: "device.attributes['resource.kubernetes.io'].?numaNode.orValue(-1) == 0"
      - name: gpu-1
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - name: efa-1
        exactly:
          deviceClassName: efa.fabricwire.io
          count: 4
          selectors:
          - cel:
              expression: "device.attributes['resource.kubernetes.io'].?numaNode.orValue(-1) == 0"
      - name: gpu-2
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - name: efa-2
        exactly:
          deviceClassName: efa.fabricwire.io
          count: 4
          selectors:
          - cel:
              expression: "device.attributes['resource.kubernetes.io'].?numaNode.orValue(-1) == 0"
      - name: gpu-3
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - name: efa-3
        exactly:
          deviceClassName: efa.fabricwire.io
          count: 4
          selectors:
          - cel:
              expression: "device.attributes['resource.kubernetes.io'].?numaNode.orValue(-1) == 0"
      - name: gpu-4
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - name: efa-4
        exactly:
          deviceClassName: efa.fabricwire.io
          count: 4
          selectors:
          - cel:
              expression: "device.attributes['resource.kubernetes.io'].?numaNode.orValue(-1) == 1"
      - name: gpu-5
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - name: efa-5
        exactly:
          deviceClassName: efa.fabricwire.io
          count: 4
          selectors:
          - cel:
              expression: "device.attributes['resource.kubernetes.io'].?numaNode.orValue(-1) == 1"
      constraints:
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests:
        - gpu-0
        - efa-0
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests:
        - gpu-1
        - efa-1
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests:
        - gpu-2
        - efa-2
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests:
        - gpu-3
        - efa-3
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests:
        - gpu-4
        - efa-4
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests:
        - gpu-5
        - efa-5
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-2-efa-8-numa-11
spec:
  spec:
    devices:
      requests:
      - name: gpu-0
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - name: efa-0
        exactly:
          deviceClassName: efa.fabricwire.io
          count: 4
          selectors:
          - cel:
              expression: "device.attributes['resource.kubernetes.io'].?numaNode.orValue(-1) == 1"
      - name: gpu-1
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - name: efa-1
        exactly:
          deviceClassName: efa.fabricwire.io
          count: 4
          selectors:
          - cel:
              expression: "device.attributes['resource.kubernetes.io'].?numaNode.orValue(-1) == 1"
      constraints:
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests:
        - gpu-0
        - efa-0
      - matchAttribute: resource.kubernetes.io/pcieRoot
        requests:
        - gpu-1
        - efa-1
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
        spec:
          nodeSelector:
            node.kubernetes.io/instance-type: p5.48xlarge
          tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          resourceClaims:
          - name: devices
            resourceClaimTemplateName: gpu-6-efa-24-numa-000011
          - name: devices-2
            resourceClaimTemplateName: gpu-2-efa-8-numa-11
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
