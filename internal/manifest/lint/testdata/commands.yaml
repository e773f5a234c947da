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
      mpirun bash -c "export NCCL_NET=\"AWS Libfabric\"; run"
      export NCCL_NET=\"AWS Libfabric\"
      python -c "os.environ.update(NCCL_NET='Libfabric',A='b')"
      echo $(date) FI_PROVIDER=tcp is off # see `FI_PROVIDER=tcp`
      printf 'NCCL_NET=AWS Libfabric\n' > /etc/nccl.conf
      echo \
        FI_PROVIDER=tcp
  - name: harmful
    image: i
    resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}
    args:
    - |
      echo start; export FI_PROVIDER=tcp; run # want error harmful-env
      python -c 'print(1 if x else 0)'; log "wait, in case it is slow, and then go"
      (apt-get update || true) && export FI_PROVIDER=tcp # want error harmful-env
      mpirun -np `cat hosts | grep -c .` -x NCCL_NET=Socket run # want error harmful-env
      out=$(mpirun -x NCCL_NET=Socket run) # want error harmful-env
      echo NCCL_NET=Socket >> /etc/nccl.conf # want error harmful-env
      cd /job && FI_PROVIDER= run # want error harmful-env
      ssh worker "cd /job; FI_PROVIDER=tcp run" # want error harmful-env
      MPI_FLAGS+="-x FI_PROVIDER=tcp" # want error harmful-env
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
      if a; then b; elif c; then d; fi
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
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: tasks}
spec:
  tasks:
  - {name: mpimaster, template: {spec: {containers: [{name: c, image: i, env: [{name: NCCL_NET, value: Socket}]}]}}} # want error harmful-env
  - {name: worker, template: {spec: {hostIPC: true, containers: [{name: c, image: i, resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}}]}}}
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
    - configMapRef: {name: elsewhere} # want info not-checked
    - configMapRef: {name: twice} # want info not-checked
    - configMapRef: {name: on-tcp} # want error harmful-env
    - secretRef: {name: token}
  - name: may-override
    image: i
    resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}
    envFrom: [configMapRef: {name: on-tcp}, configMapRef: {name: elsewhere}] # want warning harmful-env, want info not-checked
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
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: twice}, data: {NCCL_NET: Libfabric}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: twice}, data: {NCCL_NET: Socket}}
