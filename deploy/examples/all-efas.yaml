# Every EFA of a node, however many it has. Kueue refuses allocationMode All: under a queue, use the claim that
# `fabricwire template --simulate MACHINE --nics N` prints.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: all-efas
spec:
  spec:
    devices:
      requests:
        - name: efa
          exactly:
            deviceClassName: efa.fabricwire.io
            allocationMode: All
---
apiVersion: v1
kind: Pod
metadata:
  name: all-efas
spec:
  restartPolicy: Never
  resourceClaims:
    - name: efa
      resourceClaimTemplateName: all-efas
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
