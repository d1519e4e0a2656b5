# The image for `rollbook manifests`, and for examples/kubernetes/replace-nodes-job.yaml.
# Build it from the root of a checkout: docker build --file Containerfile --tag REGISTRY/rollbook .
FROM docker.io/library/rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM docker.io/library/debian:bookworm-slim
# As the first process, tini passes signals on and collects the processes that commands leave behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --create-home --home-dir /var/lib/rollbook rollbook
COPY --from=build /source/target/release/rollbook /usr/local/bin/rollbook
USER 65532
ENV XDG_STATE_HOME=/var/lib/rollbook
ENTRYPOINT ["tini", "--", "rollbook"]
