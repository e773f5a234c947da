# For the plain manifest. With Helm, set monitoring.podMonitor.enabled instead.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fabricwire
  namespace: fabricwire
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fabricwire
      app.kubernetes.io/instance: fabricwire
      app.kubernetes.io/component: node
  podMetricsEndpoints:
    - port: http
      interval: 30s
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
