# The job starts only once its devices work. The check runs in fabricwire's own
# image, so it cannot see the job's libraries.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: check-init-container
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
  name: check-init-container
spec:
  restartPolicy: Never
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  resourceClaims:
    - {name: efa, resourceClaimTemplateName: check-init-container}
  initContainers:
    - name: check
      image: registry.example.com/fabricwire:0.2.0
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      args: [check, --expect=1]
      terminationMessagePolicy: FallbackToLogsOnError
      resources: &resources
        claims: [{name: efa}]
        limits: {hugepages-2Mi: 256Mi, memory: 1Gi}
      volumeMounts:
        - {name: shm, mountPath: /dev/shm}
  containers:
    - name: job
      image: registry.example/job:1
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      command: [fi_info, -p, efa]
      resources: *resources
      volumeMounts:
        - {name: shm, mountPath: /dev/shm}
  volumes:
    - name: shm
      emptyDir: {medium: Memory}
