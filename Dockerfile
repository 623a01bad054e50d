FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --no-default-features

# glibc, because the agent loads NVML at run time. There is no shell.
FROM gcr.io/distroless/cc-debian13
COPY --from=build /src/target/release/gpuscale /gpuscale
# Numeric, so that runAsNonRoot works with no runAsUser.
USER 65532:65532
ENTRYPOINT ["/gpuscale"]
