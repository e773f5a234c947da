apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# Nothing outside the lab's network namespace can reach the kubelet.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
healthzBindAddress: 0.0.0.0
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
resolvConf: ""
clusterDNS: [10.96.0.10]
volumePluginDir: /var/lib/lab/volume-plugins
# The host's free space is not the lab's business, and a collected image could not be pulled again.
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
nodeStatusUpdateFrequency: 2s
# A failed prepare is retried only at the next sync. One fails whenever the kubelet asks for a claim
# before the Node authorizer has seen its pod.
syncFrequency: 3s
runtimeRequestTimeout: 10m
kubeAPIQPS: 500
kubeAPIBurst: 500
eventRecordQPS: 500
