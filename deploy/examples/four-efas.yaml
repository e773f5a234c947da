# Four EFAs under one PCIe root. On a p5.48xlarge, those are the four beside one GPU.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: four-efas
spec:
  spec:
    devices:
      requests:
        - name: efa
          exactly:
            deviceClassName: efa.fabricwire.io
            count: 4
      constraints:
        - matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: v1
kind: Pod
metadata:
  name: four-efas
spec:
  restartPolicy: Never
  resourceClaims:
    - name: efa
      resourceClaimTemplateName: four-efas
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, 'ls -l /dev/infiniband; grep "locked memory" /proc/self/limits']
      resources:
        claims:
          - name: efa
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      env:
        - {name: FI_EFA_USE_HUGE_PAGE, value: "0"} # or ask for hugepages-2Mi
      volumeMounts:
        - {name: shm, mountPath: /dev/shm}
  volumes:
    - name: shm
      emptyDir: {medium: Memory}
