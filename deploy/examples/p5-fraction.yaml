# Four pods that each take a quarter of a p5.48xlarge. It needs NVIDIA's DRA driver, and your image with libfabric.
# The template comes from `fabricwire template --simulate p5.48xlarge --gpus 2`.
# 2 GPUs with 8 EFAs, 4 in each of 2 PCIe roots. A node holds 4 such pods.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-2-efa-8
spec:
  spec:
    devices:
      requests:
      - name: gpu-0
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - name: gpu-1
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 1
      - name: efa-0
        exactly:
          deviceClassName: efa.fabricwire.io
          count: 4
      - name: efa-1
        exactly:
          deviceClassName: efa.fabricwire.io
          count: 4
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
apiVersion: batch/v1
kind: Job
metadata:
  name: quarter
spec:
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels: &peers {app: quarter}
    spec:
      affinity: # EFA traffic does not leave a zone.
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: *peers}}
      restartPolicy: Never
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      resourceClaims:
      - name: devices
        resourceClaimTemplateName: gpu-2-efa-8
      containers:
      - name: main
        image: example.com/trainer
        command: [fi_info, -p, efa]
        securityContext:
          runAsUser: 1000
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        resources:
          claims:
          - name: devices
          limits:
            memory: 64Gi
            hugepages-2Mi: 2560Mi
        volumeMounts:
        - {name: shm, mountPath: /dev/shm}
      volumes:
      - name: shm
        emptyDir: {medium: Memory}
