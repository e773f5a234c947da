# A virtual function, with its interface moved into the pod. The network and the claim name the same interface, ens2v0.
# Repeat both for each function. The plugin gives the interface back down, so have the node bring it up again.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: vf0
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "type": "host-device",
      "device": "ens2v0",
      "ipam": {"type": "whereabouts", "range": "192.168.120.0/24"}
    }
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: vf0
spec:
  spec:
    devices:
      requests:
        - name: rdma
          exactly:
            deviceClassName: rdma.fabricwire.io
            selectors:
              - cel:
                  expression: device.attributes["fabricwire.io"].?netdev.orValue("") == "ens2v0"
---
apiVersion: v1
kind: Pod
metadata:
  name: vf0
  annotations:
    k8s.v1.cni.cncf.io/networks: vf0
spec:
  restartPolicy: Never
  resourceClaims:
    - name: rdma
      resourceClaimTemplateName: vf0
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
