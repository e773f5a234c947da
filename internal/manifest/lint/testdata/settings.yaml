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
      args:
      - |
        # export FI_EFA_MTU_SIZE=1
        echo FI_PROVIDER=tcp
        export FI_PROVIDER="${PROVIDER}" MY_FI_PROVIDER=tcp
        export FI_PROVIDER='tcp' # want error harmful-env
  worker:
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
      - {name: FI_EFA_USE_HUGE_PAGE, value: "on"} # want error harmful-env
      - {name: FI_LOG_LEVEL, value: info}
    - {name: pages-on, env: [{name: FI_EFA_USE_HUGE_PAGE, value: "1"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: without-efa}
spec:
  containers:
  - {name: main, env: [{name: FI_PROVIDER, value: tcp}], resources: {limits: {vpc.amazonaws.com/efa: 0}}}
