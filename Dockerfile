# "make push" and "make dist" assemble the same image without an engine, in tools/dist. A test compares the two.
ARG BUILDER=docker.io/library/golang:1.26-bookworm
ARG DEBIAN=docker.io/library/debian:bookworm-slim

FROM --platform=$BUILDPLATFORM $BUILDER AS build
RUN command -v setcap || { apt-get update && apt-get install --yes --no-install-recommends libcap2-bin; }
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=devel
ENV CGO_ENABLED=0 GOFLAGS="-buildvcs=false -trimpath"
# The capability is permitted but not effective, so the binary also starts in a container that has none.
RUN umask 022 \
    && GOARCH=$TARGETARCH go build -tags grpcnotrace -ldflags "-s -w -X main.version=$VERSION" -o /image/usr/local/bin/fabricwire ./cmd/fabricwire \
    && setcap cap_dac_override+p /image/usr/local/bin/fabricwire \
    && mkdir /image/licenses && cat LICENSE > /image/licenses/LICENSE \
    && go run tools/notices/main.go $TARGETARCH > /image/licenses/THIRD-PARTY-NOTICES

# "--target verify" gives an image for "fabricwire verify --image", for those whose job's image lacks the test programs.
FROM $DEBIAN AS verify
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libfabric-bin perftest ibverbs-utils ibverbs-providers \
    && rm -r /var/lib/apt/lists/*
USER 65532

FROM scratch
ARG VERSION=devel
LABEL org.opencontainers.image.title="fabricwire" \
      org.opencontainers.image.description="AWS EFA and other RDMA verbs devices for containers" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="$VERSION"
COPY --from=build /image/ /
ENV PATH=/usr/local/bin
USER 65532:0
ENTRYPOINT ["/usr/local/bin/fabricwire"]
