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

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/fabricwire/fabricwire]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
