apiVersion: apps/v1
kind: Deployment
metadata: {name: host-path}
spec:
  template:
    spec:
      containers:
      - name: main
        securityContext:
          privileged: yes # want warning needless-privilege
          capabilities:
            add:
            - NET_RAW
            - CAP_IPC_LOCK # want warning needless-privilege
        volumeMounts: [{name: all, mountPath: /dev/infiniband}]
      - name: unrelated
        securityContext: {privileged: true}
        volumeMounts: [{name: dev, mountPath: /dev}]
      - name: sub-path
        volumeMounts:
        - {name: dev, subPath: infiniband, mountPath: /dev/infiniband} # want error hostpath-infiniband
      volumes:
      - name: all
        hostPath:
          path: /dev//infiniband/ # want error hostpath-infiniband
      - {name: one, hostPath: {path: /dev/infiniband/uverbs0}} # want error hostpath-infiniband
      - {name: other, hostPath: {path: /dev/infiniband2}}
      - {name: dev, hostPath: {path: /dev}}
---
apiVersion: v1
kind: Pod
metadata: {name: whole-dev}
spec:
  resourceClaims: [{name: nic, resourceClaimName: rdma-card}] # want info not-checked
  containers:
  - name: main
    image: i
    securityContext: {privileged: false}
    resources: {claims: [{name: nic}]}
    volumeMounts:
    - {name: dev, mountPath: /dev} # want error hostpath-infiniband
  volumes: [{name: dev, hostPath: {path: /dev}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: a-device-plugin}
spec:
  template:
    spec:
      containers: [{name: plugin}]
      volumes:
      - {name: kubelet, hostPath: {path: /var/lib/kubelet/device-plugins}}
      - {name: verbs, hostPath: {path: /dev/infiniband}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: a-privileged-monitor}
spec:
  selector: {}
  template:
    spec:
      containers: [{name: c, image: i, securityContext: {privileged: true}, volumeMounts: [{name: verbs, mountPath: /dev/infiniband}]}]
      volumes: [{name: verbs, hostPath: {path: /dev/infiniband}}]
---
apiVersion: v1
kind: Pod
metadata: {name: a-monitor-that-can-open-nothing}
spec:
  nodeName: node-7
  containers: [{name: c, image: i, volumeMounts: [{name: verbs, mountPath: /dev/infiniband}]}]
  volumes: [{name: verbs, hostPath: {path: /dev/infiniband}}] # want error hostpath-infiniband
