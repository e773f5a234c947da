apiVersion: v2
name: fabricwire
description: AWS EFA and other RDMA verbs devices for pods, with no privileged container
type: application
version: 0.2.0
appVersion: 0.2.0
# The suffix admits versions such as v1.34.1-eks-1234567.
kubeVersion: ">=1.34.0-0"
keywords: [efa, rdma, infiniband, roce, dra, cdi, nri]
annotations:
  artifacthub.io/license: Apache-2.0
