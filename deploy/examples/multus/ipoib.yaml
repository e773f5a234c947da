# An InfiniBand card and an IPoIB child of its interface. The network and the claim name the same interface, ib0.
# The nodes need the module ib_ipoib and Mellanox's ipoib-cni.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: ipoib0
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "type": "ipoib",
      "master": "ib0",
      "ipam": {"type": "whereabouts", "range": "192.168.110.0/24"}
    }
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: ipoib0
spec:
  spec:
    devices:
      requests:
        - name: rdma
          exactly:
            deviceClassName: rdma.fabricwire.io
            selectors:
              - cel:
                  expression: device.attributes["fabricwire.io"].?netdev.orValue("") == "ib0"
---
apiVersion: v1
kind: Pod
metadata:
  name: ipoib0
  annotations:
    k8s.v1.cni.cncf.io/networks: ipoib0
spec:
  restartPolicy: Never
  resourceClaims:
    - name: rdma
      resourceClaimTemplateName: ipoib0
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, 'ls /dev/infiniband; ip address show net1']
      resources:
        claims:
          - name: rdma
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: shm, mountPath: /dev/shm}
  volumes:
    - name: shm
      emptyDir: {medium: Memory}
