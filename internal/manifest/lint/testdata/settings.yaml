apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: settings}
spec:
  launcher:
    containers:
    - name: launcher
      command:
      - mpirun
      - -x
      - FI_PROVIDER=efa
      - -x
      - FI_EFA_USE_DEVICE_RDMA=1 # want warning harmful-env
      - -x RDMAV_FORK_SAFE=1 # want warning harmful-env
      - --mca
      - pml
      - ob1 # want error harmful-env
      args:
      - |
        # export FI_EFA_MTU_SIZE=1
        echo FI_PROVIDER=tcp
        export FI_PROVIDER="${PROVIDER}" MY_FI_PROVIDER=tcp
        export FI_PROVIDER='tcp' # want error harmful-env
  worker: # want info not-checked
    hostIPC: true
    containers:
    - name: worker
      resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi}}
      env:
      - {name: FI_PROVIDER, value: "shm,efa"}
      - {name: FI_PROVIDER, value: ^tcp}
      - {name: FI_PROVIDER, valueFrom: {configMapKeyRef: {name: a, key: b}}}
      - {name: FI_PROVIDER, value: ^efa} # want error harmful-env
      - {name: FI_EFA_MTU_SIZE, value: $SIZE} # want error harmful-env
      - {name: FI_EFA_TX_MIN_CREDITS, value: "64"}
      - {name: FI_EFA_TX_MIN_CREDITS, value: "0"} # want error harmful-env
      - {name: FI_EFA_IFACE, value: all}
      - {name: FI_EFA_IFACE} # want error harmful-env
      - {name: FI_EFA_IFACE, value: rdmap16s27} # want warning harmful-env
      - {name: FI_EFA_USE_DEVICE_RDMA, value: "0"} # want warning harmful-env
      - {name: FI_EFA_FORK_SAFE, value: "1"}
      - {name: FI_EFA_USE_HUGE_PAGE, value: "on"} # want warning harmful-env
      - {name: FI_LOG_LEVEL, value: info}
    - {name: pages-on, env: [{name: FI_EFA_USE_HUGE_PAGE, value: "1"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: without-efa}
spec:
  containers:
  - {name: main, env: [{name: FI_PROVIDER, value: tcp}], resources: {limits: {vpc.amazonaws.com/efa: 0}}}
---
apiVersion: v1
kind: Pod
metadata: {name: mpi-only-starts-nccl}
spec:
  hostIPC: true
  containers:
  - name: main
    image: i
    resources: {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 1Gi, nvidia.com/gpu: 1}}
    args:
    - |
      mpirun --mca btl tcp,self --mca pml "^ucx" all_reduce_perf
      mpirun -mca pml '^cm,ucx' all_reduce_perf # want warning harmful-env
    env:
    - {name: NCCL_NET_PLUGIN, value: none} # want error harmful-env
    - {name: NCCL_IB_DISABLE, value: "1"}
---
apiVersion: v1
kind: Pod
metadata: {name: infiniband}
spec:
  hostIPC: true
  resourceClaims: [{name: rdma, resourceClaimTemplateName: rdma}] # want info not-checked
  containers:
  - name: main
    image: i
    resources: {claims: [{name: rdma}]}
    env:
    - {name: NCCL_IB_DISABLE, value: "1"} # want error harmful-env
    - {name: NCCL_IB_HCA, value: mlx5_0} # want warning harmful-env
    - {name: FI_EFA_MTU_SIZE, value: "1"}
