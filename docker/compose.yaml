# Valkey, workers, beat and Flower. See docs/deployment.md.
#
# LISTEN_ADDRESS and VALKEY_HOST are addresses inside the containers' network. They are variables
# so that the same commands can run on one machine's loopback, as the tests run them.
name: task-cache

x-celery: &celery
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    valkey:
      condition: service_healthy

x-environment: &environment
  CELERY_BROKER_URL: redis://:${VALKEY_PASSWORD}@${VALKEY_HOST:-valkey}:${VALKEY_PORT:-6379}/0
  CELERY_RESULT_BACKEND: redis://:${VALKEY_PASSWORD}@${VALKEY_HOST:-valkey}:${VALKEY_PORT:-6379}/1
  LLM_BASE_URL:
  LLM_MODEL:

x-health: &health
  interval: 30s
  timeout: 15s
  start_period: 60s

services:
  valkey:
    image: valkey/valkey:9
    restart: unless-stopped
    command:
      - valkey-server
      - --bind
      - ${LISTEN_ADDRESS:-0.0.0.0}
      - --port
      - ${VALKEY_PORT:-6379}
      - --requirepass
      - ${VALKEY_PASSWORD:?choose one with openssl rand -hex 24}
      - --appendonly
      - "yes"
      - --maxmemory
      - ${VALKEY_MAXMEMORY:-2gb}
      # This server is also the broker: eviction would lose tasks. The cache evicts for itself.
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD}
    volumes: [valkey:/data]
    healthcheck:
      test: [CMD, valkey-cli, -e, -p, "${VALKEY_PORT:-6379}", ping]
      interval: 5s
      timeout: 3s

  worker:
    <<: *celery
    command:
      - sh
      - -c
      - >-
        exec celery -A worker.app worker
        --hostname=worker@$$HOSTNAME --concurrency=${WORKER_CONCURRENCY:-4}
    environment:
      <<: *environment
      LLM_API_KEY:
    volumes: [models:/home/celery/models]
    # Time for running LLM calls to finish, so that a deploy repeats none.
    stop_grace_period: 2m
    healthcheck:
      <<: *health
      test: [CMD-SHELL, celery -A worker.app inspect ping --timeout=5 -d worker@$$HOSTNAME]

  beat:
    <<: *celery
    command: [celery, -A, worker.app, beat]
    environment: *environment
    healthcheck:
      <<: *health
      # Beat saves its schedule whenever it has sent a sweep.
      test: [CMD-SHELL, "find . -maxdepth 1 -name 'celerybeat-schedule*' -mmin -5 | grep -q ."]

  flower:
    <<: *celery
    command:
      - celery
      - -A
      - worker.app
      - cache
      - flower
      - --address=${LISTEN_ADDRESS:-0.0.0.0}
      - --port=${FLOWER_PORT:-5555}
    environment:
      <<: *environment
      FLOWER_BASIC_AUTH: ${FLOWER_USER:-admin}:${FLOWER_PASSWORD:?choose one with openssl rand -hex 24}
    ports: ["127.0.0.1:${FLOWER_PORT:-5555}:${FLOWER_PORT:-5555}"]
    healthcheck:
      <<: *health
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:${FLOWER_PORT:-5555}/healthcheck")

volumes:
  models:
  valkey:
