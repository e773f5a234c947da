# Any free virtual function of the pool in any-function-values.yaml, with its interface moved into the pod.
# The nodes need sriov-cni, and a Multus later than 4.3.0, which reads the function's PCI address from the claim.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: vf
  annotations:
    k8s.v1.cni.cncf.io/resourceName: rdma/vf
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "type": "sriov",
      "ipam": {"type": "whereabouts", "range": "192.168.120.0/24"}
    }
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: vf
spec:
  spec:
    devices:
      requests:
        - name: rdma
          exactly:
            deviceClassName: roce-vf.fabricwire.io
---
apiVersion: v1
kind: Pod
metadata:
  name: vf
  annotations:
    k8s.v1.cni.cncf.io/networks: vf
spec:
  restartPolicy: Never
  resourceClaims:
    - name: rdma
      resourceClaimTemplateName: vf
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
