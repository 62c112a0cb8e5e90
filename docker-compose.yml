# There is no default password: `sh docker/make-env.sh` writes random ones to .env. See docs/deployment.md.
name: waferscreen

x-waferscreen: &waferscreen
  build: .
  environment:
    WAFERSCREEN_DATABASE_URL: postgresql://waferscreen@postgres/waferscreen
    # Apart from the URL, so that a password needs no escaping.
    PGPASSWORD: ${POSTGRES_PASSWORD:?run sh docker/make-env.sh}
    WAFERSCREEN_ADMIN_KEY: ${WAFERSCREEN_ADMIN_KEY:?run sh docker/make-env.sh}
  volumes: [data:/data]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  postgres:
    image: docker.io/library/postgres:15-bookworm
    environment:
      POSTGRES_USER: waferscreen
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run sh docker/make-env.sh}
    volumes: [postgres:/var/lib/postgresql/data]
    shm_size: 256m
    healthcheck:
      # Over TCP, because the server that runs during the first set-up listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=waferscreen]
      interval: 5s
      retries: 24
    restart: unless-stopped

  migrate:
    <<: *waferscreen
    command: [migrate]
    healthcheck: {disable: true}
    depends_on:
      postgres: {condition: service_healthy}

  waferscreen:
    <<: *waferscreen
    ports: ["${WAFERSCREEN_BIND:-127.0.0.1}:${WAFERSCREEN_PUBLISH_PORT:-8000}:8000"]
    depends_on:
      migrate: {condition: service_completed_successfully}
    # Longer than WAFERSCREEN_SHUTDOWN_SECONDS, so that lots in work are finished.
    stop_grace_period: 130s
    restart: unless-stopped

  grafana-role:
    image: docker.io/library/postgres:15-bookworm
    user: postgres
    command: [psql, --host=postgres, --username=waferscreen, --file=/read-only-role.sql]
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?run sh docker/make-env.sh}
      GRAFANA_DATABASE_PASSWORD: ${GRAFANA_DATABASE_PASSWORD:?run sh docker/make-env.sh}
    volumes: [./docker/postgres/read-only-role.sql:/read-only-role.sql:ro]
    depends_on:
      migrate: {condition: service_completed_successfully}

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
    volumes: [./docker/prometheus:/etc/prometheus:ro, prometheus:/prometheus]
    # Prometheus has no sign-in, so it stays on loopback.
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
    restart: unless-stopped

  grafana:
    image: docker.io/grafana/grafana:12.2.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?run sh docker/make-env.sh}
      GRAFANA_DATABASE_PASSWORD: ${GRAFANA_DATABASE_PASSWORD:?run sh docker/make-env.sh}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/quality.json
      # Nothing leaves the machine.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    volumes:
      - ./docker/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./docker/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["${GRAFANA_BIND:-127.0.0.1}:3000:3000"]
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 60s
    depends_on:
      grafana-role: {condition: service_completed_successfully}
      prometheus: {condition: service_healthy}
    restart: unless-stopped

volumes:
  data:
  postgres:
  prometheus:
  grafana:
