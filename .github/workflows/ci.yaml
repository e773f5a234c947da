name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The labs need Debian's packages and kernel, and make namespaces, mounts and cgroups.
    container:
      image: golang:1.26-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The upgrade tests build past releases from the history.
          fetch-depth: 0
      - name: Trust the checkout, which the runner's user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/cache@v4
        with:
          path: |
            /go/pkg/mod
            ~/.cache/fabricwire
            ~/.cache/go-build
          key: test-${{ hashFiles('**/go.sum') }}
          restore-keys: test-
      - run: make test
      - name: Build the release's files
        run: make dist
      - name: Check that the tag is the chart's version
        if: github.ref_type == 'tag'
        run: test -f "dist/fabricwire-${GITHUB_REF_NAME#v}.tgz"
      - uses: actions/upload-artifact@v4
        if: github.event_name == 'push'
        with:
          name: dist
          path: dist/
          if-no-files-found: error
          retention-days: 14
