# Two pods that use one EFA, by naming the same claim.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: shared-efa
spec:
  devices:
    requests:
      - name: efa
        exactly:
          deviceClassName: efa.fabricwire.io
---
apiVersion: v1
kind: Pod
metadata:
  name: shared-efa-a
spec:
  restartPolicy: Never
  resourceClaims:
    - name: efa
      resourceClaimName: shared-efa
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
---
apiVersion: v1
kind: Pod
metadata:
  name: shared-efa-b
spec:
  restartPolicy: Never
  resourceClaims:
    - name: efa
      resourceClaimName: shared-efa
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
