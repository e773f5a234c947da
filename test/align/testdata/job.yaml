apiVersion: batch/v1
kind: Job
metadata:
  name: old-style
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        - name: preflight
          image: $IMAGE
          command: [/bin/sh, -c, "test $(ls /dev/infiniband | wc -l) = ${EFA_PER_NODE}"]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: &resources
            limits: &amounts
              vpc.amazonaws.com/efa: "${EFA_PER_NODE}" # all of one PCIe root
            requests: *amounts
      containers:
        - name: main
          image: $IMAGE
          securityContext:
            privileged: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [IPC_LOCK]}
          resources: *resources
          volumeMounts:
            - {name: verbs, mountPath: /dev/infiniband}
      volumes:
        - name: verbs
          hostPath:
            path: /dev/infiniband
