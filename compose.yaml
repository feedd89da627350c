# Two replicas on one Valkey:
#
#   export WORKMEM_KEY=$(openssl rand -hex 24)
#   docker compose up --build --wait
#   workmem stats --target 127.0.0.1:50051,127.0.0.1:50052
name: workmem

x-replica: &replica
  build: .
  environment:
    WORKMEM_STORE: valkey://valkey:6379
    WORKMEM_API_KEY: default=${WORKMEM_KEY:?set WORKMEM_KEY to the API key that clients will use}
    WORKMEM_LOG_FORMAT: json
    # Passed on if it is set.
    OTEL_EXPORTER_OTLP_ENDPOINT:
  depends_on:
    valkey:
      condition: service_healthy
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  replica-1:
    <<: *replica
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]

  replica-2:
    <<: *replica
    ports: ["127.0.0.1:50052:50051", "127.0.0.1:8081:8080"]

  # It has no password, so it publishes no port.
  valkey:
    image: valkey/valkey:9-alpine
    command: [valkey-server, --appendonly, "yes", --maxmemory, 1gb, --maxmemory-policy, noeviction]
    volumes: [valkey:/data]
    healthcheck:
      test: [CMD-SHELL, valkey-cli ping | grep -q PONG]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  valkey:
