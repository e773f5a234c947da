# Rendered from deploy/helm/fabricwire by "make generate". Do not edit.
#
# No image is published, so this file names none. Push one with "make push REPOSITORY=HOST/NAME", then:
#   sed '/image:/s|IMAGE_REPOSITORY|HOST/NAME|' deploy/fabricwire.yaml | kubectl apply -f -
apiVersion: v1
kind: Namespace
metadata:
  name: fabricwire
  labels:
    # No container is privileged, but only this level allows hostPath volumes.
    pod-security.kubernetes.io/enforce: privileged
---
# Source: fabricwire/templates/controller-budget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fabricwire-controller
  namespace: "fabricwire"
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/component: controller
spec:
  # Unlike minAvailable, this lets a lone replica be evicted.
  maxUnavailable: 1
  # A replica that does no work must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fabricwire
      app.kubernetes.io/instance: "fabricwire"
      app.kubernetes.io/component: controller

---
# Source: fabricwire/templates/controller-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fabricwire-controller
  namespace: "fabricwire"
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
---
# Source: fabricwire/templates/node-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fabricwire-node
  namespace: "fabricwire"
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
---
# Source: fabricwire/templates/node-config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: fabricwire-node
  namespace: "fabricwire"
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
data:
  mount-profiles.yaml: |
    profiles: {}
  devices.yaml: |
    devices:
      byNodeLabel: []
      exclude: []
      include: []
    pools: []

---
# Source: fabricwire/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fabricwire-controller
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, devicetaintrules]
    verbs: [list, watch]
  # A Node's Events are kept in the namespace default, but kustomize would move a Role out of there.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create, patch]
  # This allows nothing. The admission policies apply to the service accounts that have it.
  - apiGroups: [fabricwire.io]
    resources: [policies]
    resourceNames: [for-fabricwire-controller]
    verbs: [obey]
---
# Source: fabricwire/templates/node-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fabricwire-node
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
  # Its Node gives the runtime's version, owns its slices, and has the label that says how many devices to expect.
  # list and watch follow its cordons, and the labels that choose its cards and its API.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [update]
  # From Kubernetes 1.36: this driver's entries, in claims allocated on the pod's own node.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: [fabricwire.io]
    verbs: ["associated-node:update"]
  # Kubernetes applies these rules to claims only; the plugin applies them to limits.
  - apiGroups: [resource.k8s.io]
    resources: [devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # This allows nothing. The admission policies apply to the service accounts that have it.
  - apiGroups: [fabricwire.io]
    resources: [policies]
    resourceNames: [for-fabricwire-node]
    verbs: [obey]
---
# Source: fabricwire/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fabricwire-controller
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fabricwire-controller
subjects:
  - kind: ServiceAccount
    name: fabricwire-controller
    namespace: "fabricwire"
---
# Source: fabricwire/templates/node-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fabricwire-node
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fabricwire-node
subjects:
  - kind: ServiceAccount
    name: fabricwire-node
    namespace: "fabricwire"

---
# Source: fabricwire/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fabricwire-controller
  namespace: "fabricwire"
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
rules:
  # These tell why a plugin does not start.
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fabricwire-controller]
    verbs: [get, update]
---
# Source: fabricwire/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fabricwire-controller
  namespace: "fabricwire"
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fabricwire-controller
subjects:
  - kind: ServiceAccount
    name: fabricwire-controller
    namespace: "fabricwire"

---
# Source: fabricwire/templates/node-daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fabricwire-node
  namespace: "fabricwire"
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/component: node
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fabricwire
      app.kubernetes.io/instance: "fabricwire"
      app.kubernetes.io/component: node
      # A selector cannot change, so an upgrade without this label would be refused.
      fabricwire.io/nodes: default
  updateStrategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: fabricwire
        app.kubernetes.io/name: fabricwire
        app.kubernetes.io/version: 0.2.0
        app.kubernetes.io/component: node
        fabricwire.io/nodes: default
      annotations:
        kubectl.kubernetes.io/default-container: node
        checksum/mount-profiles: "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"
        checksum/devices: "ee16f6893a4072a416912c316ae37656b6d4cfb1dd3d67e63ac2dbc4748d402b"
    spec:
      serviceAccountName: fabricwire-node
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
                - auto
      tolerations:
        - operator: Exists
      # A Service named fabricwire would otherwise set FABRICWIRE_* variables, which are the flags' twins.
      enableServiceLinks: false
      securityContext:
        # Whatever user the driver runs as can then use the files that another one left.
        runAsGroup: 0
        # The image's own user. containerd refuses a sandbox that has a group and no user.
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
        seLinuxOptions:
          type: "spc_t"
      # Logs and configuration hold secrets, so only this container sees them. It leaves a redacted copy for the driver.
      initContainers:
        - name: views
          image: "IMAGE_REPOSITORY:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - copy-views
            - --root=/host
            - /views
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            capabilities:
              drop: [ALL]
              # The kubelet's plugin directories, the CDI directory and the NRI socket belong to root.
              add: [DAC_OVERRIDE]
          volumeMounts:
            - {name: views, mountPath: /views}
            - {name: sys, mountPath: /host/sys, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: view-0, mountPath: "/host/etc", readOnly: true, recursiveReadOnly: IfPossible}
            - {name: view-1, mountPath: "/host/var/log", readOnly: true, recursiveReadOnly: IfPossible}
      containers:
        - name: node
          image: "IMAGE_REPOSITORY:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - node
            - --memlock=unlimited
            - --mount-profiles=/etc/fabricwire/mount-profiles.yaml
            - --metrics-token-file=/etc/fabricwire-metrics/token
            - --takeover-delay=30s
          env:
            # Variables rather than flags, so that doctor and capture get them under `kubectl exec`.
            - {name: FABRICWIRE_ROOT, value: /host}
            - {name: FABRICWIRE_DRIVER_NAME, value: "fabricwire.io"}
            - {name: FABRICWIRE_KUBELET_DIR, value: "/var/lib/kubelet"}
            - {name: FABRICWIRE_API, value: "both"}
            - {name: FABRICWIRE_RESOURCES, value: "efa=vpc.amazonaws.com/efa,rdma=rdma/hca"}
            - {name: FABRICWIRE_CONFIG, value: /etc/fabricwire/devices.yaml}
            - {name: FABRICWIRE_DEVICE_PLUGIN_DIR, value: "/var/lib/kubelet/device-plugins"}
            - {name: FABRICWIRE_CDI_DIR, value: "/var/run/cdi"}
            - {name: FABRICWIRE_NRI_SOCKET, value: "/var/run/nri/nri.sock"}
            - {name: FABRICWIRE_INJECT, value: "cdi"}
            - {name: FABRICWIRE_LISTEN, value: ":9464"}
            - name: FABRICWIRE_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: FABRICWIRE_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
          ports:
            - {name: http, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 3
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            capabilities:
              drop: [ALL]
              # The kubelet's plugin directories, the CDI directory and the NRI socket belong to root.
              add: [DAC_OVERRIDE]
          volumeMounts:
            # Writable, since the runtime makes the mount points below in it.
            - {name: views, mountPath: /host}
            # readOnly alone would leave the mounts below these writable, such as the host's cgroups.
            - {name: sys, mountPath: /host/sys, readOnly: true, recursiveReadOnly: IfPossible}
            # All of /dev, because the kernel deletes /dev/infiniband with its last node.
            - {name: dev, mountPath: /host/dev, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: empty, mountPath: /host/dev/shm, readOnly: true}
            # This shows whether the kubelet's directory is mounted noexec, so that the runtime could not run the memlock hook.
            - {name: host-mounts, mountPath: /host/proc/1/mountinfo, readOnly: true}
            - {name: config, mountPath: /etc/fabricwire, readOnly: true}
            - {name: metrics-token, mountPath: /etc/fabricwire-metrics, readOnly: true}
            # These two show other allocators, and the pods that hold their devices. A device plugin puts its sockets into the first.
            - {name: device-plugins, mountPath: "/var/lib/kubelet/device-plugins"}
            - {name: pod-resources, mountPath: "/var/lib/kubelet/pod-resources", readOnly: true}
            - {name: cdi, mountPath: "/var/run/cdi"}
            - {name: nri, mountPath: "/var/run/nri"}
            - {name: plugin, mountPath: "/var/lib/kubelet/plugins/fabricwire.io"}
            - {name: plugins-registry, mountPath: "/var/lib/kubelet/plugins_registry"}
      volumes:
        - name: sys
          hostPath: {path: "/sys", type: Directory}
        - name: dev
          hostPath: {path: "/dev", type: Directory}
        # Covers the shared memory of the host's processes.
        - name: empty
          emptyDir: {medium: Memory}
        - name: host-mounts
          hostPath: {path: /proc/1/mountinfo, type: File}
        - name: config
          configMap: {name: fabricwire-node}
        # Without this Secret, /metrics names no pod to anyone.
        - name: metrics-token
          secret: {secretName: fabricwire-metrics, optional: true}
        - name: device-plugins
          hostPath: {path: "/var/lib/kubelet/device-plugins", type: DirectoryOrCreate}
        # The directory, since the kubelet replaces its socket at each start.
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: DirectoryOrCreate}
        - name: cdi
          hostPath: {path: "/var/run/cdi", type: DirectoryOrCreate}
        - name: nri
          hostPath: {path: "/var/run/nri", type: DirectoryOrCreate}
        - name: plugin
          hostPath: {path: "/var/lib/kubelet/plugins/fabricwire.io", type: DirectoryOrCreate}
        - name: plugins-registry
          hostPath: {path: "/var/lib/kubelet/plugins_registry", type: DirectoryOrCreate}
        # In memory, so that a full disk does not keep the driver from starting.
        - name: views
          emptyDir: {medium: Memory}
        - name: view-0
          hostPath: {path: "/etc", type: Directory}
        - name: view-1
          hostPath: {path: "/var/log", type: Directory}

---
# Source: fabricwire/templates/controller-deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fabricwire-controller
  namespace: "fabricwire"
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/component: controller
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: fabricwire
      app.kubernetes.io/instance: "fabricwire"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: fabricwire
        app.kubernetes.io/name: fabricwire
        app.kubernetes.io/version: 0.2.0
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: fabricwire-controller
      priorityClassName: "system-cluster-critical"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - key: CriticalAddonsOnly
          operator: Exists
        - key: aws.amazon.com/efa
          operator: Exists
        - key: aws.amazon.com/neuron
          operator: Exists
        - key: nvidia.com/gpu
          operator: Exists
        - key: fabricwire.io/not-ready
          operator: Exists
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: fabricwire
              app.kubernetes.io/instance: "fabricwire"
              app.kubernetes.io/component: controller
      containers:
        - name: controller
          args:
            - controller
            - --driver-name=fabricwire.io
            - --resource-names=rdma/hca,vpc.amazonaws.com/efa
            - --shares=1
            - --grace=10s
            - --listen=:9465
          ports:
            - {name: http, containerPort: 9465}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          # Fails while the API server forbids the controller something.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          image: "IMAGE_REPOSITORY:0.2.0"
          imagePullPolicy: IfNotPresent
          env:
            # From the pod, so that it stays right when kustomize moves the manifest.
            - name: FABRICWIRE_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 25m
              memory: 96Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]

---
# Source: fabricwire/templates/deviceclasses.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: efa.fabricwire.io
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
  # fabricwire status reads these.
  annotations:
    fabricwire.io/api: both
    fabricwire.io/api-by-node-label: "false"
    fabricwire.io/shares: "1"
    fabricwire.io/resource-name: "vpc.amazonaws.com/efa"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "fabricwire.io" &&
          device.attributes["fabricwire.io"].type == "efa" && device.attributes["fabricwire.io"].?pool.orValue("efa") == "efa"
---
# Source: fabricwire/templates/deviceclasses.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: rdma.fabricwire.io
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
  # fabricwire status reads these.
  annotations:
    fabricwire.io/api: both
    fabricwire.io/api-by-node-label: "false"
    fabricwire.io/shares: "1"
    fabricwire.io/resource-name: "rdma/hca"
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "fabricwire.io" &&
          !(device.attributes["fabricwire.io"].type in ["efa", "neuron"]) && device.attributes["fabricwire.io"].?pool.orValue("rdma") == "rdma"

---
# Source: fabricwire/templates/claim-policy.yaml
# Before the scheduler refuses a node, it tries every subset of the free devices. This only warns.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fabricwire-slow-claims
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceclaims, resourceclaimtemplates]
        operations: [CREATE]
  matchConditions:
    # Nobody would read the warning for a claim that a controller makes for a pod.
    - name: not-generated
      expression: '!has(object.metadata.ownerReferences)'
  variables:
    - name: claim
      expression: 'has(dyn(object.spec).spec) ? dyn(object.spec).spec : dyn(object.spec)'
    # A request for one device is taken to be for a particular one if it picks by index, or has selectors that no other request has.
    - name: choices
      expression: >-
        variables.claim.devices.requests.map(r, int((has(r.exactly) ? dyn([r.exactly]) : r.firstAvailable).map(a,
          (a.deviceClassName.contains(".fabricwire.io") || a.deviceClassName == "efa.networking.k8s.aws") &&
          has(a.count) && (a.count > 1 || !has(a.selectors) ||
            !a.selectors.exists(s, s.cel.expression.startsWith("device.attributes[device.driver].?index.orValue(")) &&
            variables.claim.devices.requests.filter(o, has(o.exactly) && has(o.exactly.selectors) &&
              o.exactly.deviceClassName == a.deviceClassName && o.exactly.selectors == a.selectors).size() > 1)
          ? int(a.count) : 0).max())).sum()
  validations:
    - expression: variables.choices <= 8
      messageExpression: >-
        "this claim leaves the scheduler to choose " + string(variables.choices) + " devices; above 8, a node that is a few short " +
        "can stall it for 10 s at each try. Pick each device by its index, as `fabricwire template` and `fabricwire migrate` do"
---
# Source: fabricwire/templates/controller-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fabricwire-controller-nodes
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes, nodes/status]
        operations: [UPDATE]
  matchConditions:
    - name: from-the-controller
      expression: >-
        request.userInfo.username == "system:serviceaccount:fabricwire:fabricwire-controller" ||
        request.userInfo.username.startsWith("system:serviceaccount:") &&
        authorizer.group("fabricwire.io").resource("policies").name("for-fabricwire-controller").check("obey").allowed() &&
        !authorizer.group("fabricwire.io").resource("policies").name("for-fabricwire-controller").check("anything").allowed()
  variables:
    - {name: taints, expression: 'object.spec.?taints.orValue([])'}
    - {name: oldTaints, expression: 'oldObject.spec.?taints.orValue([])'}
  validations:
    # Naming the fields that may change also covers those that Nodes gain later.
    - expression: >-
        [[dyn(object.metadata), dyn(oldObject.metadata)], [dyn(oldObject.metadata), dyn(object.metadata)]].all(pair,
        pair[0].all(key, key == "managedFields" || key in pair[1] && pair[0][key] == pair[1][key]))
      message: the controller may change only its own taint and condition, and nothing else in a Node's metadata
      reason: Forbidden
    - expression: >-
        [[dyn(object.spec), dyn(oldObject.spec)], [dyn(oldObject.spec), dyn(object.spec)]].all(pair,
        pair[0].all(key, key == "taints" || key in pair[1] && pair[0][key] == pair[1][key]))
      message: the controller may change only its own taint and condition, and nothing else in a Node's spec
      reason: Forbidden
    - expression: >-
        [[dyn(object.status), dyn(oldObject.status)], [dyn(oldObject.status), dyn(object.status)]].all(pair,
        pair[0].all(key, key == "conditions" || key in pair[1] && pair[0][key] == pair[1][key]))
      message: the controller may change only its own taint and condition, and nothing else in a Node's status
      reason: Forbidden
    - expression: >-
        variables.taints.filter(t, t.key != "fabricwire.io/not-ready") ==
        variables.oldTaints.filter(t, t.key != "fabricwire.io/not-ready")
      message: the controller may change no taint but fabricwire.io/not-ready
      reason: Forbidden
    - expression: variables.taints.all(t, t.effect == "NoSchedule" || t in variables.oldTaints)
      message: the controller may add its taint only with the effect NoSchedule, which evicts nothing
      reason: Forbidden
    - expression: >-
        object.status.?conditions.orValue([]).filter(c, c.type != "FabricReady") ==
        oldObject.status.?conditions.orValue([]).filter(c, c.type != "FabricReady")
      message: the controller may change no condition but FabricReady
      reason: Forbidden
---
# Source: fabricwire/templates/cordon-policy.yaml
# A cordon is an annotation on a Node. The driver may not write Nodes, but a kubelet may write its own Node's annotations.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fabricwire-cordons
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # An update of the status can change annotations too.
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes, nodes/status]
        operations: [UPDATE]
  matchConditions:
    - name: from-a-node
      expression: request.userInfo.username.startsWith("system:node:")
  validations:
    - expression: >-
        oldObject.metadata.?annotations.orValue({}).all(key,
          key != "fabricwire.io/cordon" && !key.startsWith("cordon.fabricwire.io/") ||
          object.metadata.?annotations[?key] == optional.of(oldObject.metadata.annotations[key]))
      message: a node may not lift or change its own cordon; an administrator can, with fabricwire uncordon
      reason: Forbidden
---
# Source: fabricwire/templates/node-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fabricwire-node-slices
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceslices]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-the-driver
      expression: >-
        request.userInfo.username == "system:serviceaccount:fabricwire:fabricwire-node" ||
        request.userInfo.username.startsWith("system:serviceaccount:") &&
        authorizer.group("fabricwire.io").resource("policies").name("for-fabricwire-node").check("obey").allowed() &&
        !authorizer.group("fabricwire.io").resource("policies").name("for-fabricwire-node").check("anything").allowed()
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    # A slice's node, pool and driver cannot change, so an update needs no look at the old object.
    - name: slice
      expression: 'request.operation == "DELETE" ? oldObject : object'
  validations:
    - expression: variables.node != ""
      message: the token is bound to no node, so it may write no ResourceSlice
      reason: Forbidden
    - expression: variables.slice.spec.?nodeName.orValue("") == variables.node
      messageExpression: '"the driver on node " + variables.node + " may write only the ResourceSlices of that node"'
      reason: Forbidden
    # The scheduler knows a device by its driver, pool and name, whichever node offers it.
    - expression: request.operation == "DELETE" || variables.slice.spec.pool.name == variables.node
      messageExpression: '"the driver on node " + variables.node + " may publish only the pool of that name"'
      reason: Forbidden
    - expression: variables.slice.spec.driver == "fabricwire.io"
      message: the driver may write only the ResourceSlices of fabricwire.io
      reason: Forbidden
---
# Source: fabricwire/templates/status-policy.yaml
# Before Kubernetes 1.36, whoever may write a claim's status may also allocate it, or write any driver's entries.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fabricwire-node-status
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceclaims/status]
        operations: [UPDATE]
  matchConditions:
    - name: from-the-driver
      expression: >-
        request.userInfo.username == "system:serviceaccount:fabricwire:fabricwire-node" ||
        request.userInfo.username.startsWith("system:serviceaccount:") &&
        authorizer.group("fabricwire.io").resource("policies").name("for-fabricwire-node").check("obey").allowed() &&
        !authorizer.group("fabricwire.io").resource("policies").name("for-fabricwire-node").check("anything").allowed()
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
  validations:
    - expression: variables.node != ""
      message: the token is bound to no node, so it may write no claim's status
      reason: Forbidden
    - expression: >-
        object.?status.?allocation == oldObject.?status.?allocation &&
        object.?status.?reservedFor == oldObject.?status.?reservedFor
      message: the driver may not change a claim's allocation or its users
      reason: Forbidden
    # A pool is named after its node, and the API server accepts entries only for allocated devices.
    - expression: >-
        object.?status.?devices.orValue([]).filter(d, d.driver != "fabricwire.io" || d.pool != variables.node) ==
        oldObject.?status.?devices.orValue([]).filter(d, d.driver != "fabricwire.io" || d.pool != variables.node)
      messageExpression: '"the driver on node " + variables.node + " may write only the status of its own devices"'
      reason: Forbidden
---
# Source: fabricwire/templates/claim-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fabricwire-slow-claims
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: fabricwire-slow-claims
  validationActions: [Warn]

---
# Source: fabricwire/templates/controller-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fabricwire-controller-nodes
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: fabricwire-controller-nodes
  validationActions: [Deny]

---
# Source: fabricwire/templates/cordon-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fabricwire-cordons
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: fabricwire-cordons
  validationActions: [Deny]

---
# Source: fabricwire/templates/node-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fabricwire-node-slices
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: fabricwire-node-slices
  validationActions: [Deny]

---
# Source: fabricwire/templates/status-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fabricwire-node-status
  labels:
    app.kubernetes.io/name: fabricwire
    app.kubernetes.io/instance: "fabricwire"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: fabricwire-node-status
  validationActions: [Deny]
