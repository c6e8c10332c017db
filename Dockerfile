# docs/containers.md says how to build and run it.
ARG RUST=rust:1.95-bookworm
ARG BASE=debian:bookworm-slim

FROM $RUST AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends libprotobuf-dev protobuf-compiler
WORKDIR /source
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=true cargo install --locked --features etcd --path . --root /built

FROM $BASE
# The shim takes its zone rules from tzdata, so each build gets the newest.
RUN apt-get update \
 && apt-get install -y --no-install-recommends tzdata \
 && apt-get clean && rm -rf /var/lib/apt/lists/* \
 && install -d -m 700 -o 10710 -g 10710 /var/lib/cq-shim
COPY --from=build /built/bin/cq-shim /usr/local/bin/
# A number, so that Kubernetes can tell that it isn't root.
USER 10710:10710
ENV CQ_SHIM_DATA_DIR=/var/lib/cq-shim \
    CQ_SHIM_SQL_LISTEN=0.0.0.0:6668 \
    CQ_SHIM_SQL_ALLOW_REMOTE=true \
    CQ_SHIM_ADMIN=0.0.0.0:9710
VOLUME /var/lib/cq-shim
EXPOSE 6668 9710
ENTRYPOINT ["cq-shim"]
CMD ["serve"]
