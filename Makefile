export CGO_ENABLED := 0
# One set of flags for tests, lint and releases, so that they share one build cache.
export GOFLAGS := $(sort $(shell go env GOFLAGS) -trimpath -buildvcs=false)

# VERSION names the release's files and tags its image. The binaries report it with the commit.
VERSION := $(shell sed -n 's/^appVersion: //p' deploy/helm/fabricwire/Chart.yaml)
STAMP := v$(VERSION)$(addprefix +,$(shell git describe --always --dirty --abbrev=12 --exclude='*' 2>/dev/null))
SOURCE_DATE_EPOCH ?= $(shell git log -1 --no-show-signature --format=%ct 2>/dev/null || echo 0)
# Where the image goes, as HOST/NAME.
REPOSITORY :=
CONTAINER_TOOL ?= docker
ARCHITECTURES := amd64 arm64 ppc64le
# How many labs run at once. They mostly wait, and the longest are named first.
LABS ?= 3
LAB_TEST = go -C test test -p $(LABS) -count=1 -timeout 80m
# Components that only the tests of FULL=1 run.
FULL_ONLY_TOOLS := kueue multus kubernetes-1.34
# The labs on Kubernetes 1.34, which only FULL=1 and RUN= start.
OLDEST_TESTS := ^(TestOldest.*|TestDevicePlugin)$$
# gRPC's trace pages use templates, whose reflection makes the linker keep every method: a third of the binary.
BUILD := go build -tags grpcnotrace -ldflags '-s -w -X main.version=$(STAMP)'
DIST = SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) bin/dist -version '$(VERSION)' -stamp '$(STAMP)' -architectures '$(ARCHITECTURES)'

.PHONY: fuzz help build cross dist push image repository demo demo-rdma demo-efa test test-full test-unit test-lab test-oldest scale soak bench tools lint generate clean
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build bin/fabricwire
	$(BUILD) -o bin/fabricwire ./cmd/fabricwire

cross: $(ARCHITECTURES:%=dist/fabricwire-linux-%) ## Build dist/fabricwire-linux-{amd64,arm64,ppc64le}

dist/fabricwire-linux-%: FORCE
	GOOS=linux GOARCH=$* $(BUILD) -o $@ ./cmd/fabricwire

dist/THIRD-PARTY-NOTICES: cross
	go run tools/notices/main.go $(ARCHITECTURES) > $@

bin/dist: FORCE
	go -C tools build -o ../$@ ./dist

FORCE:

# This machine's binary writes the shell completions.
dist: bin/dist dist/THIRD-PARTY-NOTICES dist/fabricwire-linux-$(shell go env GOHOSTARCH) ## Build a release in dist: binaries, deb, rpm, image, chart, SBOM
	helm=$$(go -C test run ./cmd/tool helm) && nfpm=$$(go -C test run ./cmd/tool nfpm) && PATH="$$helm:$$nfpm:$$PATH" $(DIST)

push: repository bin/dist dist/THIRD-PARTY-NOTICES ## Build the image and push it to REPOSITORY, with no container engine
	$(DIST) -push '$(REPOSITORY)'

image: repository ## Build the Dockerfile as REPOSITORY with CONTAINER_TOOL, which also gets IMAGE_FLAGS
	$(CONTAINER_TOOL) build --build-arg VERSION=$(STAMP) --tag $(REPOSITORY):$(VERSION) $(IMAGE_FLAGS) .

repository:
	$(if $(REPOSITORY),,$(error name a repository in your registry, as in: make $(MAKECMDGOALS) REPOSITORY=registry.example.com/fabricwire))

demo: ## Give a pod 4 EFAs on a simulated p5.48xlarge, or a card of MACHINE=name; KEEP=1 keeps the cluster up
	@go -C test build -o ../bin/demo ./cmd/demo
	@bin/demo $(if $(MACHINE),-machine '$(MACHINE)') $(if $(filter-out 0,$(KEEP)),-keep)

demo-rdma: ## Run verbs programs between two pods, over soft-RoCE in a virtual machine; KEEP=1 as above
	@go -C test build -o ../bin/demo-rdma ./cmd/demo
	@bin/demo-rdma -rdma $(if $(filter-out 0,$(KEEP)),-keep)

demo-efa: ## Run an MPI job between two virtual nodes with emulated EFA cards, then let verify find a silent card; KEEP=1 as above
	@go -C test build -o ../bin/demo-efa ./cmd/demo
	@bin/demo-efa -efa $(if $(filter-out 0,$(KEEP)),-keep)

test: lint test-unit test-lab ## Run every test

test-full: export FULL := 1
test-full: test test-oldest ## Run every test in its widest form, and on Kubernetes 1.34 too

test-unit: ## Run the product's tests under the race detector
	CGO_ENABLED=1 go test -race ./...
	go -C tools test ./...

fuzz: ## Fuzz each reader for FUZZTIME; make test runs only their seeds
	git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=': ' read -r file _ target; do \
		go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(or $(FUZZTIME),1m) -fuzzminimizetime 1x ./$$(dirname $$file) || exit; done

tools: ## Build the components that test/tools pins, unless they are cached
	go -C test run ./cmd/tool $(filter-out $(if $(filter 1,$(FULL)),,$(FULL_ONLY_TOOLS)),$(notdir $(wildcard test/tools/*)))

# The two guests of TestTwoNodes stall on less than a quarter of a core each, so they run alone.
test-lab: tools ## Run the tests that use real clusters; RUN=pattern picks some, FULL=1 widens them
ifdef RUN
	$(LAB_TEST) -v -run '$(RUN)' ./...
else
	$(LAB_TEST) -skip '^TestTwoNodes$$$(if $(filter 1,$(FULL)),,|$(OLDEST_TESTS))' ./vm ./e2e ./dist ./soak ./pools ./efa ./...
	$(LAB_TEST) -run '^TestTwoNodes$$' ./efa
endif

test-oldest: tools ## Run the tests of limits, pools and upgrades on Kubernetes 1.34
	$(LAB_TEST) ./upgrade ./limits ./pools -kubernetes 1.34
	go -C test test -count=1 -run TestBench/waiting ./bench -kubernetes 1.34

scale: ## Measure the controller and status on a cluster of NODES=5000 nodes
	@go -C test/scale test -timeout 0 -nodes $(or $(NODES),5000)

# PEER is a shell command, so it goes through the environment. test/bench/driver_test.go says what it is given.
# The row verify has a lab of its own, and TestBench fails if RUN picks none of its rows.
bench: ## Measure beside the floor, and beside PEER=command PEER_DRIVER=name; RUN=row, ROUNDS= and IDLE= shorten it
	@go -C test/bench test -timeout 0 -run '^($(if $(filter verify,$(RUN)),,TestBench|)TestEmulatedEFA)$$/^($(or $(RUN),.))' -full -peer "$$PEER" -peer-driver '$(PEER_DRIVER)' \
		$(if $(ROUNDS),-rounds $(ROUNDS)) $(if $(IDLE),-idle $(IDLE)) $(if $(KUBERNETES),-kubernetes $(KUBERNETES)) $(if $(MACHINE),-machine '$(MACHINE)')

SEED ?= 1
PODS ?= 2000
FAULTS ?= 200
RACES ?= 30
soak: tools ## Inject FAULTS faults while PODS pods come and go, and run RACES races, as SEED decides; see docs/testing.md
	go -C test test -count=1 -timeout 0 -v -run TestFaults/soak ./soak -seed $(SEED) -pods $(PODS) -faults $(FAULTS) -races $(RACES) -outage 1m -nri-timeout 2s

# The linter's cache holds findings under the paths of the checkout that made them, so each checkout has its own.
lint: export GOLANGCI_LINT_CACHE = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/fabricwire/lint$(CURDIR)
lint: ## Run golangci-lint on all three modules, and check that they are tidy
	go mod tidy -diff
	go -C test mod tidy -diff
	go -C tools mod tidy -diff
	bin=$$(go -C test run ./cmd/tool golangci-lint) && \
		for module in . test tools; do (cd $$module && "$$bin/golangci-lint" run ./...) || exit; done

generate: ## Render deploy/fabricwire.yaml from the chart, and docs/reference.md from the code
	go test -p 1 -count=1 -run TestReference ./cmd/fabricwire ./dra $(addprefix ./internal/,doctor doctor/check node/metrics testkit/referencetest) -regenerate
	go -C test test -count=1 -run TestPlainManifest ./chart -update
	go -C test test -count=1 ./api -update

clean: ## Remove build results; the lab's tools stay in the user's cache directory
	rm -rf bin dist
