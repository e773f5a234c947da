# The check runs in the job's own image, which needs no rebuild: an image volume
# supplies the program, on clusters that have that feature.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: check-image-volume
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
  name: check-image-volume
spec:
  restartPolicy: Never
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  resourceClaims:
    - {name: efa, resourceClaimTemplateName: check-image-volume}
  containers:
    - name: job
      image: registry.example/job:1
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      command: [/tools/usr/local/bin/fabricwire, check, --, fi_info, -p, efa]
      resources:
        claims: [{name: efa}]
        limits: {hugepages-2Mi: 256Mi, memory: 1Gi}
      volumeMounts:
        - {name: tools, mountPath: /tools}
        - {name: shm, mountPath: /dev/shm}
  volumes:
    - name: tools
      image: {reference: "registry.example.com/fabricwire:0.2.0"}
    - name: shm
      emptyDir: {medium: Memory}
