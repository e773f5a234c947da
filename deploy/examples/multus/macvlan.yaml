# A RoCE card and a macvlan child of its interface. The network and the claim name the same interface, ens1f0np0.
# Repeat both for each rail. Where the switch allows one MAC address a port, use "type": "ipvlan", "mode": "l2".
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: rail0
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "type": "macvlan", "mode": "bridge",
      "master": "ens1f0np0",
      "ipam": {"type": "whereabouts", "range": "192.168.100.0/24"}
    }
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: rail0
spec:
  spec:
    devices:
      requests:
        - name: rdma
          exactly:
            deviceClassName: rdma.fabricwire.io
            selectors:
              - cel:
                  expression: device.attributes["fabricwire.io"].?netdev.orValue("") == "ens1f0np0"
---
apiVersion: v1
kind: Pod
metadata:
  name: rail0
  annotations:
    k8s.v1.cni.cncf.io/networks: rail0
spec:
  restartPolicy: Never
  resourceClaims:
    - name: rdma
      resourceClaimTemplateName: rail0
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
