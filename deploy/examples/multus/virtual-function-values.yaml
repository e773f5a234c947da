# Chart values for virtual-function.yaml. An interface can be in one pod only, so the pool is not shared.
pools:
  - name: vf
    include: ["pciFunction=virtual,type=roce"]
    extendedResourceName: rdma/vf
    shares: 1
