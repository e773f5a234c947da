apiVersion: v1
kind: Pod
metadata: {name: scripts}
spec:
  hostIPC: true
  containers:
  - name: harmless
    image: i
    resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}
    command: [mpirun, -x, "NCCL_NET=AWS Libfabric", bash, -c, -x, "FI_PROVIDER=efa run"]
    args:
    - |
      mpirun -x "NCCL_NET=AWS Libfabric" -x NCCL_NET='AWS Libfabric' -x FI_PROVIDER=\"efa\" run
      set -e; echo "FI_PROVIDER="$FI_PROVIDER; run
      env | grep FI_PROVIDER=
      run # do not set FI_PROVIDER=tcp
      ssh worker "FI_PROVIDER=efa run"
      FI_PROVIDER=$(choose) run
      echo \
        FI_PROVIDER=tcp
  - name: harmful
    image: i
    resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}
    args:
    - |
      echo start; export FI_PROVIDER=tcp; run # want error harmful-env
      cd /job && FI_PROVIDER= run # want error harmful-env
      ssh worker "cd /job; FI_PROVIDER=tcp run" # want error harmful-env
      MPI_FLAGS="-x FI_PROVIDER=tcp" # want error harmful-env
      flags="--mca pml ob1" # want warning harmful-env
      mpirun --mca \
        pml ob1 # want warning harmful-env
      bash -c "
        export FI_PROVIDER=\"tcp\" # want error harmful-env
      "
  - name: falls-back
    image: i
    resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}
    args:
    - |
      if fi_info -p efa; then export FI_PROVIDER=efa; else export FI_PROVIDER=tcp; fi # want warning harmful-env
      fi_info -p efa || export FI_PROVIDER=tcp # want warning harmful-env
      case $FABRIC in
        none) export FI_PROVIDER=tcp ;; # want warning harmful-env
      esac
      true || true; export FI_PROVIDER=tcp # want error harmful-env
  - {name: sidecar, image: i, env: [{name: FI_PROVIDER, value: tcp}]} # want warning harmful-env
  - {name: starts-ranks, image: i, command: [/opt/bin/mpirun, -x, FI_PROVIDER=tcp]} # want error harmful-env
---
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: roles}
spec:
  mpiReplicaSpecs:
    Launcher: {template: {spec: {containers: [{name: c, image: i, env: [{name: FI_PROVIDER, value: tcp}]}]}}} # want error harmful-env
    Worker: {template: {spec: {hostIPC: true, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: from-config-maps, namespace: ml}
spec:
  hostIPC: true
  containers:
  - name: main
    image: i
    resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}
    envFrom:
    - configMapRef: {name: on-tcp} # want error harmful-env
    - configMapRef: {name: elsewhere} # want info not-checked
    - secretRef: {name: token}
  - name: overrides
    image: i
    resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}
    envFrom: [configMapRef: {name: on-tcp}]
    env: [{name: FI_PROVIDER, value: efa}]
  - {name: sidecar, image: i, envFrom: [configMapRef: {name: elsewhere}]}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: on-tcp}, data: {FI_PROVIDER: tcp}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: elsewhere, namespace: other}, data: {FI_PROVIDER: tcp}}
