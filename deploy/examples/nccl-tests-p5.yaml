# NCCL's all-reduce test on two whole p5.48xlarge nodes. It needs Kubeflow's MPI Operator, NVIDIA's DRA driver, and your
# image with nccl-tests, aws-ofi-nccl, and an sshd that user 1000 can run with /home/mpiuser/.sshd_config.
# The templates come from `fabricwire template --simulate p5.48xlarge --gpus 8`. A claim holds 32 devices, so there are two.
# A whole machine: 8 GPUs with 32 EFAs. A node holds 1 such pod.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: efa-all-32
spec:
  spec:
    devices:
      requests:
      - name: efa
        exactly:
          deviceClassName: efa.fabricwire.io
          allocationMode: All
          selectors:
          - cel:
              expression: "device.attributes[device.driver].?countOnNode.orValue(0) == 32"
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-8
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 8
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
            resourceClaimTemplateName: efa-all-32
          - name: devices-2
            resourceClaimTemplateName: gpu-8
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
