image:
  # Required, since no image is published: the REPOSITORY that you gave to "make push".
  repository: ""
  # Defaults to the chart's appVersion, which is the tag that "make push" gives.
  tag: ""
  # Takes the place of the tag.
  digest: ""
  # When the kubelet pulls the image: IfNotPresent, Always or Never.
  pullPolicy: IfNotPresent
# Secrets in the release's namespace with which to pull the image, each as {name: NAME}.
imagePullSecrets: []

# Takes the place of the release's name at the start of each object's name. The DeviceClasses keep theirs.
fullnameOverride: ""
# Labels for every object and pod. They are in no selector, so an upgrade may change them.
commonLabels: {}

# The name of the DRA driver in ResourceSlices and claims.
driverName: fabricwire.io

# How nodes offer devices. both serves claims through DRA and resource limits through the device plugin API, one kind
# at a time for each class of a node's cards. dra serves claims and limits through DRA. device-plugin serves limits alone.
api: both
# Lets a node's label fabricwire.io/api (both, dra or device-plugin) take the place of api there, without a restart.
# A node labelled dra serves limits only if api is dra too.
apiByNodeLabel: false

# How long another allocator must have been gone from a node before its devices are offered.
takeoverDelay: 30s

# What puts device nodes and mounts into containers: cdi, or nri for a runtime whose CDI is off.
# nri lets the driver read every pod.
inject: cdi

# RLIMIT_MEMLOCK of containers that hold a device, unless their class sets it: unlimited, a quantity,
# or inherit for the limit that the runtime gives.
memlock: unlimited
# Lets the runtime run a copy of the driver's binary, from the kubelet's directory, to raise that limit while NRI is off or
# away. Without it, such a container waits for NRI, or where NRI is off starts with an Event.
memlockHook: true

# Which cards are fabricwire's. A selector is ATTRIBUTE=GLOB, or several joined by commas, which must all hold.
devices:
  # If there are any, only the cards that match one of these selectors.
  include: []
  # The cards that match one of these stay the host's: never offered, counted or judged.
  exclude: []
  # For mixed clusters. On a node, the first entry whose nodeSelector matches replaces the lists that it gives.
  #   - nodeSelector: {node.kubernetes.io/instance-type: Standard_ND96isr_H100_v5}
  #     exclude: ["ibName=mlx5_an*"]
  byNodeLabel: []
  # Keeps a card whose link is degraded from new holders. Otherwise it is only reported.
  withholdDegraded: false

# Sets of cards, each with the DeviceClass NAME.fabricwire.io. A card is in the first pool that matches it, or else in the class efa
# or rdma. An entry has a name, and may have include, exclude, nodeSelector, extendedResourceName, shares, config, and allCards,
# which makes one unit of its resource all its cards.
#   - name: ib
#     include: [type=infiniband]
#     extendedResourceName: rdma/ib
#     shares: 63
#     allCards: true
pools: []

# How many claims or containers may hold one card at once, unless its pool says. Sharing gives no isolation.
# Neuron devices are never shared.
shares: 1

# Writes each prepared device's verbs name, node and PCI address into its claim's status.
claimStatus: true

# Host directories that a class may offer to its claims. Mounts are read-only unless they say otherwise.
#   efa-libraries:
#     mounts:
#       - hostPath: /opt/amazon/efa
#         containerPath: /opt/amazon/efa
#         writable: false
mountProfiles: {}

# Paths on the nodes.
paths:
  # The kubelet's --root-dir.
  kubelet: /var/lib/kubelet
  # The directory of device plugins' sockets. The kubelet keeps this path whatever its root is.
  devicePlugins: /var/lib/kubelet/device-plugins
  # Where the runtime reads CDI specs.
  cdi: /var/run/cdi
  # The runtime's NRI socket. Empty turns NRI off, which leaves memlock to the hook.
  nriSocket: /var/run/nri/nri.sock
  # The node's sysfs, from which devices are discovered.
  sys: /sys
  # The node's device nodes.
  dev: /dev

# An init container reads the node's /etc and /var/log, and leaves the driver a copy of the runtime's settings and of the
# EFA installer's messages, without secrets.
hostViews:
  enabled: true
  # More files for it to see. One that ends in .toml is copied for doctor's --runtime-config.
  files: []
  # More directories for it to see, such as k3s's /var/lib/rancher/k3s/agent/etc/containerd. The kubelet makes what these
  # two lists name outside /etc and /var/log, where a node lacks it.
  directories: []

monitoring:
  # A PodMonitor for the driver's pods, and the token with which it learns the holders' names. It needs the Prometheus Operator.
  podMonitor: {enabled: false, interval: 30s}
  # A PrometheusRule with the alerts. It needs the Prometheus Operator.
  alerts: {enabled: false}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: {enabled: false}
  # Added to the PodMonitor, the rule and the dashboard, for the selectors of Prometheus and Grafana.
  labels: {}

# In each class's config, memlock and mountProfiles are what its holders get, and the most that a claim may ask for.
deviceClasses:
  # The EFAs that are in no pool, as the class efa.fabricwire.io.
  efa:
    enabled: true
    config: {}
    # Pods may set a limit on this resource instead of naming a claim. Empty turns that off.
    extendedResourceName: vpc.amazonaws.com/efa
  # The EFAs again, as the class efa.networking.k8s.aws and with the dra.net/* attributes of AWS's DRA driver.
  aws:
    enabled: false
    config: {}
  # Every other verbs device that is in no pool.
  rdma:
    enabled: true
    config: {}
    # Pods may set a limit on this resource instead of naming a claim. Empty turns that off.
    extendedResourceName: rdma/hca
  # Every verbs device that is not EFA, in a pool or not, together with its umad nodes, which can manage the fabric.
  umad:
    enabled: false
    config: {}
    # An admission policy refuses claims for this class in all other namespaces.
    namespaces: []
  # Whole Trainium and Inferentia devices, in place of AWS's Neuron plugin. This also makes the driver serve them.
  neuron:
    enabled: false
    config: {}
    # Pods may set a limit on this resource instead of naming a claim. Empty turns that off.
    extendedResourceName: aws.amazon.com/neuron

admissionPolicy:
  # Lets each driver pod write only the ResourceSlices and the device status of its own node.
  # Lets the controller change only its own taint and condition, and make only restricted pods.
  # Keeps a node from lifting its own cordon.
  # Warns of a claim that can stall the scheduler.
  enabled: true

seLinux:
  # The driver's type. The usual container_t may not use the kubelet's directories. Empty leaves it to the runtime.
  type: spc_t

openShift:
  # Adds SecurityContextConstraints that admit the driver's pods.
  scc: false

# The DaemonSet.
node:
  # Runs as uid 0 with no capabilities, for image stores that drop the binary's file capability.
  runAsRoot: false
  # If set, replaces the container's whole securityContext.
  securityContext: {}
  # Serves the probes and /metrics.
  port: 9464
  # The log's level of detail, as klog's -v.
  logVerbosity: 0
  # More flags for the command.
  extraArgs: []
  extraEnv: []
  podAnnotations: {}
  podLabels: {}
  priorityClassName: system-node-critical
  # From the figures in docs/performance.md.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  livenessProbe: {periodSeconds: 30, timeoutSeconds: 10, failureThreshold: 3}
  readinessProbe: {periodSeconds: 10, timeoutSeconds: 5}
  updateStrategy:
    type: RollingUpdate
    # The new pod serves before the old one stops.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  nodeSelector:
    kubernetes.io/os: linux
  # Fargate runs no DaemonSets, and EKS Auto Mode brings its own driver. Set to null to run everywhere.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, auto]}
  # Every taint, since a pod that holds a claim cannot end without the driver. Choose nodes with nodeSelector or affinity.
  tolerations:
    - {operator: Exists}
  # Added to tolerations, for use where those are replaced.
  extraTolerations: []

# The Deployment that keeps work off nodes until their devices are ready. The driver works without it.
controller:
  enabled: true
  replicas: 2
  # Keeps a drain from evicting all replicas at once, which would leave new nodes closed meanwhile.
  podDisruptionBudget:
    enabled: true
    # How many replicas may be away: a number, or a percentage.
    maxUnavailable: 1
  # How long a restart of a plugin or kubelet may take before a node's condition shows it.
  grace: 10s
  # Taints an open node again after a loss. Running pods stay.
  retaint:
    enabled: false
    # How long the node must have failed without a break.
    after: 5m
    # The most nodes that are tainted again at one time: a number, or a percentage of the gated nodes.
    max: 5%
  # Keeps a new node's start-up taint until its cards have carried traffic, as under fabricwire verify.
  verify:
    # An image with the tools that verify drives. Only if it is set may the controller make pods, in one namespace, and list all pods.
    image: ""
    # An existing namespace for those pods, which must enforce the restricted Pod Security Standard.
    # If this is empty the chart makes one, named as the release with -gate added.
    namespace: ""
    # Secrets in that namespace with which to pull this image and fabricwire's, each as {name: NAME}.
    imagePullSecrets: []
    # A card fails below this many Gb/s. 0 sets no floor.
    minGbps: 0
    # How many new nodes are tested at one time.
    parallel: 8
    # How long its pods may take to start, with the pull of their image.
    timeout: 10m
    # For its pods, such as the Multus networks that RoCE needs.
    podAnnotations: {}
  # Gives its rights on Events in every namespace, and not through a Role in default, which kustomize's namespace would move.
  clusterWideEvents: false
  # Serves the probes.
  port: 9465
  # The log's level of detail, as klog's -v.
  logVerbosity: 0
  # More flags for the command.
  extraArgs: []
  podAnnotations: {}
  podLabels: {}
  priorityClassName: system-cluster-critical
  # Enough for 5,000 nodes, by the figures in docs/performance.md.
  resources:
    requests: {cpu: 25m, memory: 96Mi}
    limits: {memory: 256Mi}
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  # The controller must start on a cluster whose only nodes wait for it.
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: aws.amazon.com/efa, operator: Exists}
    - {key: aws.amazon.com/neuron, operator: Exists}
    - {key: nvidia.com/gpu, operator: Exists}
    - {key: fabricwire.io/not-ready, operator: Exists}
  # Added to the default tolerations.
  extraTolerations: []
