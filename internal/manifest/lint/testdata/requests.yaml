apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: attributes}
spec:
  devices:
    requests:
    - name: ours
      exactly:
        deviceClassName: efa.fabricwire.io
        selectors:
        - cel: {expression: 'device.attributes["fabricwire.io"].rateGbs >= 100'} # want error unknown-attribute
        - cel: {expression: "device.attributes[device.driver].?Index.orValue(0) == 1"} # want error unknown-attribute
        - cel: {expression: "device.attributes['resource.kubernetes.io']['type'] == 'efa'"} # want error unknown-attribute
        - cel: {expression: 'device.attributes["fabricwire.io"].pcieRoot == "x"'} # want error unknown-attribute
        - cel: {expression: 'device.attributes["fabricwire.io"].?rateGbps.orValue(0) >= 100 && device.attributes["dra.net"].rdma'}
        - cel: {expression: 'device.attributes["dra.net"].type == "efa" && device.attributes["fabricwire.io"].exists(k, k == "x")'}
    - {name: gpu, exactly: {deviceClassName: gpu.nvidia.com, selectors: [cel: {expression: 'device.attributes["gpu.nvidia.com"].brand == "x"'}]}}
    - {name: aws, exactly: {deviceClassName: efa.networking.k8s.aws, selectors: [cel: {expression: 'device.attributes["dra.net"].mtu > 0'}]}}
    constraints:
    - matchAttribute: resource.kubernetes.io/pcieroot # want error unknown-attribute
    - distinctAttribute: pcieSwitch # want error unknown-attribute
    - matchAttribute: resource.kubernetes.io/pcieRoot
    - {matchAttribute: gpu.nvidia.com/parentUUID, requests: [gpu]}
    config:
    - opaque: {driver: fabricwire.io, parameters: {apiVersion: fabricwire.io/v1alpha1, kind: DeviceConfig, memlock: 2Mi, umad: no, mountProfiles: []}}
    - opaque: {driver: fabricwire.io, parameters: {apiVersion: fabricwire.io/v1alpha1, kind: DeviceConfig, memlock: $LIMIT}}
    - opaque: {driver: fabricwire.io, parameters: {apiVersion: fabricwire.io/v1alpha1, kind: DeviceConfig, memLock: 2Mi}} # want error invalid-config
    - opaque: {driver: dra.net, parameters: {apiVersion: fabricwire.io/v1alpha1, kind: DeviceConfig, memlock: lots}} # want error invalid-config
    - opaque: {driver: fabricwire.io, parameters: {apiVersion: fabricwire.io/v1alpha1, kind: DeviceConfig, umad: "no"}} # want error invalid-config
    - opaque: {driver: fabricwire.io, parameters: {memlock: 2Mi}} # want error invalid-config
    - opaque: {driver: gpu.nvidia.com, parameters: {kind: GpuConfig}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: fast}
spec:
  selectors: [cel: {expression: 'device.driver == "fabricwire.io" && device.attributes["fabricwire.io"].rate > 100'}] # want error unknown-attribute
  config: [opaque: {driver: fabricwire.io, parameters: {apiVersion: fabricwire.io/v1, kind: DeviceConfig}}] # want error invalid-config
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: nine}
spec: {devices: {requests: [{name: a, exactly: {deviceClassName: fast, count: 9}}]}} # want error slow-claim
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: eight-and-more-that-need-no-search}
spec:
  devices:
    requests:
    - {name: a, exactly: {deviceClassName: efa.fabricwire.io, count: 8}}
    - {name: b, exactly: {deviceClassName: efa.fabricwire.io, selectors: [cel: {expression: "device.attributes[device.driver].index == 9"}]}}
    - {name: c, exactly: {deviceClassName: gpu.nvidia.com, count: 8}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: added-up}
spec:
  devices:
    requests: # want error slow-claim
    - {name: a, exactly: {deviceClassName: efa.fabricwire.io, count: 5}}
    - {name: b, firstAvailable: [{name: x, deviceClassName: efa.fabricwire.io, count: 4}, {name: y, deviceClassName: efa.fabricwire.io}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: constrained}
spec:
  devices:
    requests: # want warning slow-claim
    - {name: a, exactly: {deviceClassName: efa.fabricwire.io, count: 5}}
    - {name: b, exactly: {deviceClassName: efa.fabricwire.io, count: 4}}
    constraints: [{matchAttribute: resource.kubernetes.io/pcieRoot, requests: [a]}]
---
# None of the rest is fabricwire's to judge.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: rdma-interfaces}
spec: {selectors: [cel: {expression: 'device.driver == "dra.net" && device.attributes["dra.net"].ifName != ""'}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: rdma-interfaces}
spec: {spec: {devices: {requests: [{name: a, exactly: {deviceClassName: rdma-interfaces, count: 16}}]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: served-as-a-whole}
spec:
  resourceClaims: [{name: rdma, resourceClaimTemplateName: rdma-interfaces}]
  containers: [{name: c, image: i, securityContext: {capabilities: {add: [IPC_LOCK]}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: old-shape}
spec:
  devices:
    requests:
    - {name: a, deviceClassName: efa.fabricwire.io} # want error invalid-request
    - {name: b, exactly: {deviceClassName: efa.fabricwire.io}, count: 2} # want error invalid-request
---
apiVersion: resource.k8s.io/v1beta1
kind: ResourceClaim
metadata: {name: old-version}
spec: {devices: {requests: [{name: a, deviceClassName: efa.fabricwire.io, count: 2}]}}
