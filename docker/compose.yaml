# docker compose -f docker/compose.yaml up --build
name: primd

services:
  primd:
    build: ..
    image: primd
    pull_policy: build
    deploy:
      replicas: ${REPLICAS:-2} # haproxy.cfg has room for 16
      resources:
        limits:
          cpus: ${CPUS_PER_REPLICA:-2} # primd sizes its thread pool by this quota
    environment:
      PRIMD_API_KEY: ${PRIMD_API_KEY:-}
      PRIMD_INFERENCE_KEY: ${PRIMD_INFERENCE_KEY:-}
      PRIMD_DRAIN_SECONDS: "30"
    volumes:
      - data:/var/lib/primd
      - cache:/var/cache/primd
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 40s # longer than the drain
    restart: unless-stopped

  haproxy:
    image: haproxy:2.6
    depends_on:
      primd:
        condition: service_healthy
    environment:
      LISTEN: ":8000"
      REPLICAS: primd:8000
      NAMESERVER: 127.0.0.11:53 # Docker's own, which lists every container of a service
    ports:
      - ${PUBLISH:-127.0.0.1:8000}:8000
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 40s
    restart: unless-stopped

volumes:
  data:
  cache:
