# Every EFA of a p5.48xlarge, in a form that Kueue counts and that the scheduler is quick to refuse.
# The template comes from `fabricwire template --simulate p5.48xlarge --nics 32`; run that for your own machine.
# A whole machine: 32 EFAs. A node holds 1 such pod.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: efa-32-1461a4
spec:
  spec:
    devices:
      requests:
      - {name: efa-0, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?countOnNode.orValue(-1) == 32"}}, {cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 0"}}]}}
      - {name: efa-1, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 1"}}]}}
      - {name: efa-2, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 2"}}]}}
      - {name: efa-3, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 3"}}]}}
      - {name: efa-4, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 4"}}]}}
      - {name: efa-5, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 5"}}]}}
      - {name: efa-6, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 6"}}]}}
      - {name: efa-7, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 7"}}]}}
      - {name: efa-8, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 8"}}]}}
      - {name: efa-9, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 9"}}]}}
      - {name: efa-10, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 10"}}]}}
      - {name: efa-11, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 11"}}]}}
      - {name: efa-12, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 12"}}]}}
      - {name: efa-13, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 13"}}]}}
      - {name: efa-14, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 14"}}]}}
      - {name: efa-15, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 15"}}]}}
      - {name: efa-16, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 16"}}]}}
      - {name: efa-17, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 17"}}]}}
      - {name: efa-18, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 18"}}]}}
      - {name: efa-19, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 19"}}]}}
      - {name: efa-20, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 20"}}]}}
      - {name: efa-21, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 21"}}]}}
      - {name: efa-22, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 22"}}]}}
      - {name: efa-23, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 23"}}]}}
      - {name: efa-24, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 24"}}]}}
      - {name: efa-25, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 25"}}]}}
      - {name: efa-26, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 26"}}]}}
      - {name: efa-27, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 27"}}]}}
      - {name: efa-28, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 28"}}]}}
      - {name: efa-29, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 29"}}]}}
      - {name: efa-30, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 30"}}]}}
      - {name: efa-31, exactly: {deviceClassName: efa.fabricwire.io, selectors: [{cel: {expression: "device.attributes[device.driver].?index.orValue(-1) == 31"}}]}}
---
apiVersion: v1
kind: Pod
metadata:
  name: all-efas
spec:
  restartPolicy: Never
  resourceClaims:
    - name: efa
      resourceClaimTemplateName: efa-32-1461a4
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
