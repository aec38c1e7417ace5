FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin esker

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 --shell /usr/sbin/nologin esker \
    && install --directory --owner esker --mode 700 /var/lib/esker
COPY --from=build /source/target/release/esker /usr/local/bin/esker
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /var/lib/esker
VOLUME /var/lib/esker
EXPOSE 8080
ENTRYPOINT ["esker"]
# On this address the server refuses to start without authentication.
CMD ["serve", "--data-dir", "/var/lib/esker", "--listen", "0.0.0.0:8080"]
