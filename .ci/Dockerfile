# From the project's root: docker build --file .ci/Dockerfile --tag scopeleak .
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /work scopeleak
COPY --from=build /usr/local/bin/scopeleak /usr/local/bin/
USER 10001
WORKDIR /work
ENTRYPOINT ["scopeleak"]
CMD ["--help"]
