FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock README.md ./
COPY src src
RUN cargo build --release --locked

FROM debian:bookworm-slim
# Certificates for HTTPS; ssh and pgrep for telemetry.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates openssh-client procps \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --create-home inferplan
COPY --from=build /source/target/release/inferplan /usr/local/bin/
USER 65532
WORKDIR /home/inferplan
ENTRYPOINT ["inferplan"]
