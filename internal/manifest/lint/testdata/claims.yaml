apiVersion: v1
kind: List
items:
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: just-fits}
  spec:
    devices:
      requests: # want error slow-claim
      - {name: efa, exactly: {deviceClassName: efa.fabricwire.io, count: 31}}
      - {name: gpu, firstAvailable: [{name: many, count: 8}, {name: one}]}
      constraints: [{matchAttribute: resource.kubernetes.io/pcieRoot}]
- apiVersion: resource.k8s.io/v1beta1
  kind: ResourceClaim
  metadata: {name: one-too-many}
  spec:
    devices:
      requests: # want error too-many-devices
      - {name: efa, deviceClassName: efa.fabricwire.io, count: 32}
      - {name: gpu, deviceClassName: gpu.nvidia.com}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: all}
  spec:
    devices:
      requests: # want warning too-many-devices
      - {name: efa, exactly: {deviceClassName: efa.fabricwire.io, allocationMode: All}}
      - {name: gpu, exactly: {deviceClassName: gpu.nvidia.com, count: 2}}
      constraints:
      - matchAttribute: resource.kubernetes.io/pcieRoot # want error all-with-constraint
      - matchAttribute: resource.kubernetes.io/numaNode # want warning all-with-constraint
      - {matchAttribute: resource.kubernetes.io/pcieRoot, requests: [gpu]}
      - {matchAttribute: fabricwire.io/rateGbps, requests: [efa]}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: all-of-one-root}
  spec:
    devices:
      requests:
      - name: efa
        exactly:
          deviceClassName: efa.fabricwire.io
          allocationMode: All
          selectors: [{cel: {expression: 'device.attributes["resource.kubernetes.io"].pcieRoot == "pci0000:44"'}}]
      constraints:
      - matchAttribute: resource.kubernetes.io/pcieRoot
      - matchAttribute: fabricwire.io/pcieSwitch # want warning all-with-constraint
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: counts}
  spec:
    devices:
      requests:
      - {name: a, exactly: {count: 0}} # want warning invalid-count
      - {name: b, exactly: {count: -1}} # want error invalid-count
      - {name: c, exactly: {count: "4"}} # want error invalid-count
      - {name: d, exactly: {count: "${EFA}"}} # want error invalid-count
      - {name: e, exactly: {count: ${EFA}, deviceClassName: efa.fabricwire.io}}
      - {name: f, exactly: {count: 1.5}} # want error invalid-count
      - {name: g, exactly: {count: four}} # want error invalid-count
      - {name: h, exactly: {count: 2, allocationMode: All}} # want error invalid-count
      - {name: i, exactly: {allocationMode: all}} # want error invalid-count
      - {name: j, exactly: {count: NUM_EFA}}
