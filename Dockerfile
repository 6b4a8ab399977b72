# The server on a base that has only libc and CA roots. docs/install.md says how to run it.
# Listeners default to loopback, which nothing outside the container reaches: set `listen` to "0.0.0.0:8080".

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked --package mcp-events-cli && mkdir /data

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/dist/mcp-events /usr/local/bin/
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
WORKDIR /data
VOLUME /data
ENV MCP_EVENTS_CONFIG=/etc/mcp-events/mcp-events.toml
EXPOSE 8080 8081
ENTRYPOINT ["/usr/local/bin/mcp-events"]
CMD ["serve"]
