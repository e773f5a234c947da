# Four linked Neuron devices of a trn1.32xlarge with their two EFAs. It needs the chart's deviceClasses.neuron.enabled,
# and your image with the Neuron tools. With AWS's Neuron DRA driver, name the class neuron.aws.com instead.
# The template comes from `fabricwire template --simulate trn1.32xlarge --neuron 4`.
# 4 Neuron devices with 2 EFAs, in one 4-device group. A node holds 4 such pods.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: neuron-4-efa-2
spec:
  spec:
    devices:
      requests:
      - name: neuron
        exactly:
          deviceClassName: neuron.fabricwire.io
          count: 4
      - name: efa
        exactly:
          deviceClassName: efa.fabricwire.io
          count: 2
      constraints:
      - matchAttribute: resource.aws.com/devicegroup4_id
        requests:
        - neuron
        - efa
---
apiVersion: batch/v1
kind: Job
metadata:
  name: trainium
spec:
  template:
    spec:
      restartPolicy: Never
      tolerations:
      - {key: aws.amazon.com/neuron, operator: Exists, effect: NoSchedule}
      resourceClaims:
      - name: devices
        resourceClaimTemplateName: neuron-4-efa-2
      containers:
      - name: main
        image: example.com/neuron-trainer
        command: [neuron-ls]
        securityContext:
          runAsUser: 1000
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        resources:
          claims:
          - name: devices
          limits:
            memory: 96Gi
            hugepages-2Mi: 2560Mi
        volumeMounts:
        - {name: shm, mountPath: /dev/shm}
      volumes:
      - name: shm
        emptyDir: {medium: Memory}
