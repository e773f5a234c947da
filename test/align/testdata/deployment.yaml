apiVersion: apps/v1
kind: Deployment
metadata:
  name: two-gpus
spec:
  selector:
    matchLabels: {app: two-gpus}
  template:
    metadata:
      labels: {app: two-gpus}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - name: main
        image: $IMAGE
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
        resources:
          limits:
            nvidia.com/gpu: 2
            vpc.amazonaws.com/efa: 8
