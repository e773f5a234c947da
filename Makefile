export CGO_ENABLED := 0
# One set of flags for tests, lint and releases, so that they share one build cache.
export GOFLAGS := $(sort $(shell go env GOFLAGS) -trimpath -buildvcs=false)

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
IMAGE ?= registry.example.com/fabricwire:$(shell sed -n 's/^appVersion: //p' deploy/helm/fabricwire/Chart.yaml)
CONTAINER_TOOL ?= docker
ARCHITECTURES := amd64 arm64 ppc64le
# How many labs run at once. They mostly wait, and the longest are named first.
LABS ?= 3
BUILD := go build -ldflags '-s -w -X main.version=$(VERSION)'

.PHONY: help build cross image demo demo-rdma test test-unit test-lab tools lint generate clean
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build bin/fabricwire
	$(BUILD) -o bin/fabricwire ./cmd/fabricwire

cross: $(ARCHITECTURES:%=dist/fabricwire-linux-%) ## Build dist/fabricwire-linux-{amd64,arm64,ppc64le}

dist/fabricwire-linux-%: FORCE
	GOOS=linux GOARCH=$* $(BUILD) -o $@ ./cmd/fabricwire

FORCE:

image: ## Build the container image; IMAGE names it
	$(CONTAINER_TOOL) build --build-arg VERSION=$(VERSION) --tag $(IMAGE) .

demo: ## Give a pod 4 EFAs on a simulated p5.48xlarge; KEEP=1 keeps the cluster up
	@go -C test build -o ../bin/demo ./cmd/demo
	@bin/demo $(if $(filter-out 0,$(KEEP)),-keep)

demo-rdma: ## Run verbs programs between two pods, over soft-RoCE in a virtual machine; KEEP=1 as above
	@go -C test build -o ../bin/demo-rdma ./cmd/demo
	@bin/demo-rdma -rdma $(if $(filter-out 0,$(KEEP)),-keep)

test: lint test-unit test-lab ## Run everything

test-unit: ## Run the product's tests under the race detector
	CGO_ENABLED=1 go test -race ./...

tools: ## Build the components that test/tools pins, unless they are cached
	go -C test run ./cmd/tool $(notdir $(wildcard test/tools/*))

test-lab: tools ## Run the tests that use real clusters; RUN=pattern picks some
	go -C test test -p $(LABS) -count=1 -timeout 80m $(if $(RUN),-v -run '$(RUN)') ./e2e ./vm ./...

lint: ## Run golangci-lint on both modules, and check that they are tidy
	go mod tidy -diff
	go -C test mod tidy -diff
	tools=$$(go -C test run ./cmd/tool golangci-lint) && \
		"$$tools/golangci-lint" run ./... && cd test && "$$tools/golangci-lint" run ./...

generate: ## Render deploy/fabricwire.yaml from the chart
	go -C test test -count=1 -run TestPlainManifest ./chart -update

clean: ## Remove build results; the lab's tools stay in the user's cache directory
	rm -rf bin dist
