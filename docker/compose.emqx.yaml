# The same stack with EMQX for its broker. In this folder:
#   ./new-env.sh && docker compose -f compose.emqx.yaml up --build -d
name: sluice-emqx

services:
  sluice:
    extends: {file: compose.yaml, service: sluice}
    environment:
      SLUICE_BRIDGES_0_ADMIN_KIND: emqx
      SLUICE_BRIDGES_0_ADMIN_URL: http://broker:18083
      SLUICE_BRIDGES_0_ADMIN_KEY: sluice
      SLUICE_BRIDGES_0_ADMIN_SECRET: ${BROKER_API_SECRET:?run ./new-env.sh}

  broker:
    image: docker.io/emqx/emqx:5.8.9
    entrypoint: [sh, /sluice/start.sh]
    environment:
      BRIDGE_PASSWORD: ${BRIDGE_PASSWORD:?run ./new-env.sh}
      DEVICE_PASSWORD: ${DEVICE_PASSWORD:?run ./new-env.sh}
      BROKER_API_SECRET: ${BROKER_API_SECRET:?run ./new-env.sh}
      # Its data is filed under the node's name, which otherwise follows the container's address.
      EMQX_NODE_NAME: emqx@127.0.0.1
      EMQX_NODE__COOKIE: ${BROKER_COOKIE:?run ./new-env.sh}
      EMQX_DASHBOARD__DEFAULT_PASSWORD: ${BROKER_DASHBOARD_PASSWORD:?run ./new-env.sh}
      EMQX_API_KEY__BOOTSTRAP_FILE: /tmp/api-keys
      EMQX_AUTHENTICATION__1__MECHANISM: password_based
      EMQX_AUTHENTICATION__1__BACKEND: built_in_database
      EMQX_AUTHENTICATION__1__BOOTSTRAP_FILE: /tmp/users.csv
      EMQX_AUTHENTICATION__1__BOOTSTRAP_TYPE: plain
      # The stock window is 32 messages and the stock queue 1,000, past which the oldest are dropped.
      EMQX_MQTT__MAX_INFLIGHT: "4096"
      EMQX_MQTT__MAX_MQUEUE_LEN: "1000000"
      EMQX_MQTT__MQUEUE_STORE_QOS0: "false"
      # It would end a session with a long queue, and lose all of that.
      EMQX_FORCE_SHUTDOWN__ENABLE: "false"
      # Both are 1,000 a second. Past the first, a retained message is acknowledged and not stored.
      EMQX_RETAINER__MAX_PUBLISH_RATE: infinity
      EMQX_RETAINER__DELIVERY_RATE: infinity
    ports:
      - 127.0.0.1:${MQTT_PORT:-1883}:1883
      - 127.0.0.1:${DASHBOARD_PORT:-18083}:18083
    volumes:
      - ./emqx:/sluice:ro,z
      - broker:/opt/emqx/data
    restart: unless-stopped

  router:
    extends: {file: compose.yaml, service: router}

  redis:
    extends: {file: compose.yaml, service: redis}

volumes:
  state:
  broker:
