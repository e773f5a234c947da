# For the plain manifest. With Helm, set monitoring.podMonitor.enabled instead.
# This account has no rights. It only makes Kubernetes fill the Secret, with which a scrape learns the holders' names.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fabricwire-metrics
  namespace: fabricwire
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: fabricwire-metrics
  namespace: fabricwire
  annotations:
    kubernetes.io/service-account.name: fabricwire-metrics
---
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
      authorization:
        credentials: {name: fabricwire-metrics, key: token}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
