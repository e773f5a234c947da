version: "2"

run:
  timeout: 30m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocognit
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        # Imports run one way, through the layers of docs/architecture.md.
        helpers:
          files: ["**/internal/{host,output}/**.go", "!**/internal/output/listing/*.go", "!**/{terminal,finding}test/*.go", "!$test"]
          list-mode: lax
          deny: &rest [{pkg: github.com/fabricwire/fabricwire, desc: it is in a higher layer}]
          allow: [github.com/fabricwire/fabricwire/internal/host, github.com/fabricwire/fabricwire/internal/output]
        device:
          files: ["**/device/*.go", "!$test"]
          list-mode: lax
          deny: *rest
          allow: [github.com/fabricwire/fabricwire/internal/host]
        names:
          files: ["**/internal/api/*.go", "!$test"]
          list-mode: lax
          deny: *rest
          allow: [github.com/fabricwire/fabricwire/device, github.com/fabricwire/fabricwire/internal/output]
        edits:
          files: ["**/{cdi,internal/grant}/*.go", "!$test"]
          list-mode: lax
          deny: *rest
          allow: [github.com/fabricwire/fabricwire/device, github.com/fabricwire/fabricwire/cdi, github.com/fabricwire/fabricwire/internal/api,
            github.com/fabricwire/fabricwire/internal/host, github.com/fabricwire/fabricwire/internal/output]
        nri:
          files: ["**/nri/*.go", "!$test"]
          list-mode: lax
          deny: *rest
          allow: [github.com/fabricwire/fabricwire/device, github.com/fabricwire/fabricwire/cdi, github.com/fabricwire/fabricwire/internal/host,
            github.com/fabricwire/fabricwire/internal/grant, github.com/fabricwire/fabricwire/internal/node/metrics]
        allocators:
          files: ["**/{dra,internal}/**.go", "!$test"]
          deny:
            - {pkg: github.com/fabricwire/fabricwire/dra, desc: only the command runs an allocator}
            - {pkg: github.com/fabricwire/fabricwire/internal/node/deviceplugin, desc: only the command runs an allocator}
        device-knows-no-kubernetes:
          files: ["**/device/*.go", "!$test"]
          deny:
            - {pkg: k8s.io, desc: discovery also serves hosts without Kubernetes}
            - {pkg: sigs.k8s.io, desc: discovery also serves hosts without Kubernetes}
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # A lab's test holds all its subtests.
      - {path: _test\.go, linters: [gocognit]}
      # The strings that tests put together are short.
      - {path: _test\.go, linters: [modernize], text: ^stringsbuilder}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/fabricwire/fabricwire]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
