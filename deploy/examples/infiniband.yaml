# One InfiniBand card of at least 200 Gb/s, with less locked memory than its class allows.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: infiniband
spec:
  spec:
    devices:
      requests:
        - name: rdma
          exactly:
            deviceClassName: rdma.fabricwire.io
            selectors:
              - cel:
                  expression: >-
                    device.attributes["fabricwire.io"].type == "infiniband" &&
                    device.attributes["fabricwire.io"].?rateGbps.orValue(0) >= 200
      config:
        - opaque:
            driver: fabricwire.io
            parameters:
              apiVersion: fabricwire.io/v1alpha1
              kind: DeviceConfig
              memlock: 2Mi
---
apiVersion: v1
kind: Pod
metadata:
  name: infiniband
spec:
  restartPolicy: Never
  resourceClaims:
    - name: rdma
      resourceClaimTemplateName: infiniband
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, 'ls -l /dev/infiniband; grep "locked memory" /proc/self/limits']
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
