# The check runs in the job's own image, which needs no rebuild: an init container
# copies the program out. If all is well, the job takes over the process.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: check-copied
spec:
  spec:
    devices:
      requests:
        - name: efa
          exactly: {deviceClassName: efa.fabricwire.io, count: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: check-copied
spec:
  restartPolicy: Never
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  resourceClaims:
    - {name: efa, resourceClaimTemplateName: check-copied}
  initContainers:
    - name: tools
      image: registry.example.com/fabricwire:0.2.0
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      args: [check, --install=/tools]
      volumeMounts:
        - {name: tools, mountPath: /tools}
  containers:
    - name: job
      image: registry.example/job:1
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      command: [/tools/fabricwire, check, --, fi_info, -p, efa]
      resources:
        claims: [{name: efa}]
        limits: {hugepages-2Mi: 256Mi, memory: 1Gi}
      volumeMounts:
        - {name: tools, mountPath: /tools}
        - {name: shm, mountPath: /dev/shm}
  volumes:
    - name: tools
      emptyDir: {}
    - name: shm
      emptyDir: {medium: Memory}
