# The deb and the rpm. "make dist" sets the variables, and writes the files in GENERATED.
name: fabricwire
version: ${VERSION}
release: "1"
arch: ${ARCH}
section: admin
maintainer: The fabricwire project
homepage: https://github.com/fabricwire/fabricwire
license: Apache-2.0
description: |-
  AWS EFA and other RDMA verbs devices for containers
  The fabricwire command, its kubectl plugin, and a service that keeps a CDI spec
  current for Podman, Docker and nerdctl. The service is installed disabled.

# Every file has a mode, or else the checkout's umask would decide it.
contents:
  - {dst: /usr/bin/fabricwire, src: "dist/fabricwire-linux-${ARCH}", expand: true, file_info: &program {mode: 0755}}
  - {dst: /usr/bin/kubectl-fabricwire, src: fabricwire, type: symlink}
  - {dst: /usr/bin/kubectl_complete-fabricwire, src: deploy/packages/kubectl_complete-fabricwire, file_info: *program}
  - {dst: /usr/lib/systemd/system/fabricwire-cdi.service, src: "${GENERATED}/fabricwire-cdi.service", expand: true, file_info: &text {mode: 0644}}
  - {dst: /usr/share/bash-completion/completions/fabricwire, src: "${GENERATED}/completion.bash", expand: true, file_info: *text}
  - {dst: /usr/share/fish/vendor_completions.d/fabricwire.fish, src: "${GENERATED}/completion.fish", expand: true, file_info: *text}

  - {packager: deb, dst: /usr/share/zsh/vendor-completions/_fabricwire, src: "${GENERATED}/completion.zsh", expand: true, file_info: *text}
  - {packager: deb, dst: /usr/share/doc/fabricwire/copyright, src: LICENSE, file_info: *text}
  - {packager: deb, dst: /usr/share/doc/fabricwire/THIRD-PARTY-NOTICES, src: dist/THIRD-PARTY-NOTICES, file_info: *text}

  - {packager: rpm, dst: /usr/share/zsh/site-functions/_fabricwire, src: "${GENERATED}/completion.zsh", expand: true, file_info: *text}
  - {packager: rpm, dst: /usr/share/licenses/fabricwire, type: dir, file_info: *program}
  - {packager: rpm, dst: /usr/share/licenses/fabricwire/LICENSE, src: LICENSE, type: license, file_info: *text}
  - {packager: rpm, dst: /usr/share/licenses/fabricwire/THIRD-PARTY-NOTICES, src: dist/THIRD-PARTY-NOTICES, type: license, file_info: *text}

scripts:
  postinstall: deploy/packages/postinstall.sh
  preremove: deploy/packages/preremove.sh
  postremove: deploy/packages/postremove.sh

overrides:
  rpm:
    depends: [/bin/sh]

# Every dpkg and rpm reads gzip. Its default level takes much longer, for a slightly smaller file.
deb:
  compression: gzip:1
rpm:
  compression: gzip:1
  # The default is the name of the machine that builds.
  buildhost: localhost
