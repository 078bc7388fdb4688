# The runtime's glibc must be no older than that of GO_IMAGE.
ARG GO_IMAGE=docker.io/library/golang:1.26-bookworm
ARG MICROMAMBA_IMAGE=docker.io/mambaorg/micromamba:2
ARG RUNTIME_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${MICROMAMBA_IMAGE} AS micromamba

FROM ${GO_IMAGE} AS build
ENV GOTOOLCHAIN=auto
WORKDIR /src
# It fetches zenoh-c, with its licences, and Node.js from conda-forge, for the platform being built.
COPY --from=micromamba /bin/micromamba /usr/local/bin/
COPY scripts/deps.sh scripts/
RUN scripts/deps.sh zenoh node
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN make install VERSION="${VERSION}" PREFIX=/out/usr/local \
 && install -D -m 644 -t /out/etc/ssl/certs /etc/ssl/certs/ca-certificates.crt \
 && install -d -m 700 -o 65532 -g 65532 /out/var/lib/sluice

# Nothing is run here, so the base needs no shell.
FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="Sluice" \
      org.opencontainers.image.description="A bridge from MQTT to Zenoh and ROS 2"
COPY --from=build /out/ /
ENV SLUICE_STATE_DIR=/var/lib/sluice \
    SLUICE_HTTP_LISTEN=0.0.0.0:8080
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
VOLUME /var/lib/sluice
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["/usr/local/bin/sluice", "healthcheck"]
ENTRYPOINT ["/usr/local/bin/sluice"]
CMD ["run"]
