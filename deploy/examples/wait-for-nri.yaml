# A pod that waits for fabricwire's NRI plugin, so that `kubectl exec` gets the memlock limit too.
# The runtime must check the annotation: see deploy/containerd/required-plugins.toml.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: wait-for-nri
spec:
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
  name: wait-for-nri
  annotations:
    required-plugins.noderesource.dev/pod: '["fabricwire"]'
spec:
  resourceClaims:
    - name: efa
      resourceClaimTemplateName: wait-for-nri
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sh, -c, "grep 'locked memory' /proc/self/limits; sleep 3600"]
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
