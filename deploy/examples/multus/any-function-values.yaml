# Chart values for any-function.yaml. An interface can be in one pod only, so the pool is not shared.
pools:
  - name: roce-vf
    include: ["pciFunction=virtual,type=roce"]
    extendedResourceName: rdma/vf
    shares: 1
