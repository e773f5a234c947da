# An MPI job on two hpc7g.16xlarge nodes, each with its one EFA. It needs Kubeflow's MPI Operator, and your arm64
# image with libfabric, Open MPI, and an sshd that user 1000 can run with /home/mpiuser/.sshd_config.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: efa-1
spec:
  spec:
    devices:
      requests:
      - name: efa
        exactly:
          deviceClassName: efa.fabricwire.io
          count: 1
---
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: allreduce
spec:
  slotsPerWorker: 64
  sshAuthMountPath: /home/mpiuser/.ssh
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          nodeSelector:
            kubernetes.io/arch: arm64
          containers:
          - name: launcher
            image: example.com/mpi-benchmarks
            command: [mpirun, -n, "128", osu_allreduce]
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
          labels: &peers {app: allreduce}
        spec:
          affinity: # EFA traffic does not leave a zone.
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
              - {topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: *peers}}
          nodeSelector:
            node.kubernetes.io/instance-type: hpc7g.16xlarge
          resourceClaims:
          - name: efa
            resourceClaimTemplateName: efa-1
          containers:
          - name: worker
            image: example.com/mpi-benchmarks
            command: [/usr/sbin/sshd, -De, -f, /home/mpiuser/.sshd_config]
            securityContext: *restricted
            resources:
              claims:
              - name: efa
              limits:
                memory: 96Gi
                hugepages-2Mi: 5120Mi
            volumeMounts:
            - {name: shm, mountPath: /dev/shm}
          volumes:
          - name: shm
            emptyDir: {medium: Memory}
