# The sample app for development: three instances, with their servers and monitoring.
name: order-payment

x-app: &app
  build: .
  init: true
  # Longer than the time that lock holders get to end.
  stop_grace_period: 15s
  depends_on:
    redis: { condition: service_healthy }
    postgres: { condition: service_healthy }

x-environment: &environment
  NODE_ENV: development
  REDIS_URL: redis://redis:6379
  DATABASE_URL: postgres://orders:orders@postgres:5432/orders
  CALLBACK_URL: http://127.0.0.1:3000/payments/callback
  CALLBACK_SECRET: ${CALLBACK_SECRET:-development-only-callback-secret}
  INCIDENT_PEERS: http://app1:3000,http://app2:3000,http://app3:3000

services:
  app1:
    <<: *app
    environment: { <<: *environment, INSTANCE_NAME: app1 }
    ports: ['127.0.0.1:3000:3000']

  app2:
    <<: *app
    environment: { <<: *environment, INSTANCE_NAME: app2 }
    ports: ['127.0.0.1:3001:3000']

  app3:
    <<: *app
    environment: { <<: *environment, INSTANCE_NAME: app3 }
    ports: ['127.0.0.1:3002:3000']

  redis:
    image: redis:7.4-alpine
    # An evicted or forgotten key is a lock with two holders.
    command: redis-server --maxmemory-policy noeviction --appendonly yes
    volumes: ['redis:/data']
    healthcheck: { test: redis-cli ping, interval: 2s, retries: 30 }

  postgres:
    image: postgres:17-alpine
    environment: { POSTGRES_USER: orders, POSTGRES_PASSWORD: orders }
    volumes: ['postgres:/var/lib/postgresql/data']
    # Over TCP, since the server that first creates the database answers only on its socket.
    healthcheck: { test: pg_isready -h 127.0.0.1 -U orders, interval: 2s, retries: 30 }

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./ops/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./ops/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ['127.0.0.1:9090:9090']

  grafana:
    image: grafana/grafana:12.1.0
    depends_on: [prometheus]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: 'true'
      GF_AUTH_DISABLE_LOGIN_FORM: 'true'
      GF_AUTH_BASIC_ENABLED: 'false'
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/locks.json
    volumes:
      - ./ops/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./ops/grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ['127.0.0.1:3030:3000']

volumes:
  redis:
  postgres:
