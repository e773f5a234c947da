apiVersion: v1
kind: Pod
metadata: {name: memory}
spec:
  containers:
  - name: bare # want warning missing-hugepages, want warning small-shm
    image: i
    resources: &efa {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: 0}}
  - name: complete
    image: i
    resources: &pages {limits: {vpc.amazonaws.com/efa: 1, hugepages-2Mi: ${PAGES}}}
    volumeMounts: &large [{name: large, mountPath: /dev/shm/}]
  - {name: pages-off, image: i, resources: *efa, volumeMounts: *large, env: [{name: FI_EFA_USE_HUGE_PAGE, value: "0"}]}
  - {name: fork-safe, image: i, resources: *efa, volumeMounts: *large, env: [{name: FI_EFA_FORK_SAFE, value: "1"}]} # want warning missing-hugepages
  - {name: small, image: i, resources: *pages, volumeMounts: [{name: small, mountPath: /dev/shm}]}
  - {name: disk, image: i, resources: *pages, volumeMounts: [{name: disk, mountPath: /dev/shm}]}
  - {name: host, image: i, resources: *pages, volumeMounts: [{name: host, mountPath: /dev/shm}]}
  - {name: no-fabric, image: i}
  volumes:
  - {name: large, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
  - {name: small, emptyDir: {medium: Memory, sizeLimit: 64Mi}} # want warning small-shm
  - {name: disk, emptyDir: {}} # want warning small-shm
  - {name: host, hostPath: {path: /dev/shm}}
