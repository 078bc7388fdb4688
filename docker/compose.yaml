# Mosquitto, Redis, a Zenoh router and Sluice. In this folder:
#   ./new-env.sh && docker compose up --build -d
name: sluice

services:
  sluice:
    build: ..
    image: sluice
    pull_policy: build
    env_file: .env
    environment:
      SLUICE_BRIDGES_0_SERVER: broker:1883
      SLUICE_BRIDGES_0_USERNAME: sluice
      SLUICE_BRIDGES_0_PASSWORD: ${BRIDGE_PASSWORD:?run ./new-env.sh}
      SLUICE_BRIDGES_0_ADMIN_KIND: mosquitto-log
      SLUICE_ZENOH_CONNECT: tcp/router:7447
      SLUICE_REDIS_URL: redis://:${REDIS_PASSWORD:?run ./new-env.sh}@redis:6379
      SLUICE_HTTP_TOKEN: ${CONSOLE_TOKEN:?run ./new-env.sh}
    ports:
      - 127.0.0.1:${CONSOLE_PORT:-8080}:8080
    volumes:
      - state:/var/lib/sluice
    # Sluice retries by itself. This has it stopped first, while it can still confirm and acknowledge.
    depends_on: [broker, router, redis]
    stop_grace_period: 15s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  broker:
    image: docker.io/library/eclipse-mosquitto:2.0
    user: 1883:1883
    entrypoint: [sh, /mosquitto/config/start.sh]
    environment:
      BRIDGE_PASSWORD: ${BRIDGE_PASSWORD:?run ./new-env.sh}
      DEVICE_PASSWORD: ${DEVICE_PASSWORD:?run ./new-env.sh}
    ports:
      - 127.0.0.1:${MQTT_PORT:-1883}:1883
    volumes:
      - ./mosquitto:/mosquitto/config:ro,z
      - broker:/mosquitto/data
    restart: unless-stopped

  router:
    image: docker.io/eclipse/zenoh:1.7.2
    command: [--config, /etc/zenoh/zenoh.json5, --listen, tcp/0.0.0.0:7447, --no-multicast-scouting]
    env_file: router/runtime.env
    volumes:
      - ./router:/etc/zenoh:ro,z
    init: true
    ports:
      - 127.0.0.1:${ZENOH_PORT:-7447}:7447
    restart: unless-stopped

  # It holds live state only, so nothing is saved.
  redis:
    image: docker.io/library/redis:7-alpine
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?run ./new-env.sh}"]
    restart: unless-stopped

volumes:
  state:
  broker:
