# The placeholder in deploy/fabricwire.yaml. Capitals make it invalid, so that no node asks a registry for it.
image:
  repository: IMAGE_REPOSITORY
