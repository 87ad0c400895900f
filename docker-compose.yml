# docker compose up                          the demo, at http://127.0.0.1:8790
# TOOLCARDS_UPSTREAM=URL docker compose up   the proxy in front of a real backend
#
# --profile librechat    adds LibreChat, at http://localhost:3080
# --profile openwebui    adds Open WebUI, at http://localhost:3000
# --profile replicas     adds two replicas on PostgreSQL, at http://127.0.0.1:8791
#
# See docs/deployment.md.

x-settings: &settings
  TOOLCARDS_UPSTREAM: ${TOOLCARDS_UPSTREAM:-}
  TOOLCARDS_UPSTREAM_KEY: ${TOOLCARDS_UPSTREAM_KEY:-}
  TOOLCARDS_API: ${TOOLCARDS_API:-}
  TOOLCARDS_HISTORY: ${TOOLCARDS_HISTORY:-}
  TOOLCARDS_CLIENT_KEYS: ${TOOLCARDS_CLIENT_KEYS:-}
  TOOLCARDS_ADMIN_TOKEN: ${TOOLCARDS_ADMIN_TOKEN:-}
  TOOLCARDS_USER_JWT_SECRET: ${TOOLCARDS_USER_JWT_SECRET:-}
  TOOLCARDS_LOG_FORMAT: ${TOOLCARDS_LOG_FORMAT:-}
  # Without a list, a web page could reach the published port under a name of its own.
  TOOLCARDS_ALLOWED_HOSTS: toolcards,balancer,${TOOLCARDS_ALLOWED_HOSTS:-localhost}

x-proxy: &proxy
  build: .
  restart: unless-stopped
  # Longer than limits.drain_seconds, so that open replies can finish.
  stop_grace_period: 45s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  extra_hosts: ["host.docker.internal:host-gateway"]

services:
  toolcards:
    <<: *proxy
    environment: *settings
    ports: ["127.0.0.1:8790:8790"]
    volumes: ["data:/data"]

  librechat-setup:
    profiles: [librechat]
    build: .
    entrypoint: [sh, /librechat-setup, "http://toolcards:8790"]
    environment:
      TOOLCARDS_API_KEY: ${TOOLCARDS_API_KEY:-none}
    healthcheck: {disable: true}
    volumes:
      - ./deploy/librechat-setup:/librechat-setup:ro
      - librechat-config:/data
    depends_on:
      toolcards: {condition: service_healthy}

  librechat:
    profiles: [librechat]
    image: librechat/librechat:v0.8.6
    restart: unless-stopped
    command: [sh, -c, ". /config/secrets.env && exec npm run backend"]
    environment:
      CONFIG_PATH: /config/librechat.yaml
      TOOLCARDS_API_KEY: ${TOOLCARDS_API_KEY:-none}
      MONGO_URI: mongodb://mongodb:27017/LibreChat
      DOMAIN_CLIENT: http://localhost:3080
      DOMAIN_SERVER: http://localhost:3080
      ENDPOINTS: custom,agents
      ALLOW_REGISTRATION: "true"
      ALLOW_UNVERIFIED_EMAIL_LOGIN: "true"
      SEARCH: "false"
    ports: ["127.0.0.1:3080:3080"]
    networks: [default, mongodb]
    volumes:
      - librechat-config:/config:ro
      - librechat-uploads:/app/uploads
      - librechat-images:/app/client/public/images
    depends_on:
      librechat-setup: {condition: service_completed_successfully}
      mongodb: {condition: service_started}

  mongodb:
    profiles: [librechat]
    image: mongo:8.0
    restart: unless-stopped
    networks: [mongodb]
    volumes: ["mongodb:/data/db"]

  openwebui:
    profiles: [openwebui]
    image: openwebui/open-webui:0.12.4
    restart: unless-stopped
    environment:
      # As `toolcards connect openwebui --url http://toolcards:8790` prints them.
      OPENAI_API_BASE_URL: http://toolcards:8790/openwebui/v1
      OPENAI_API_KEY: ${TOOLCARDS_API_KEY:-none}
      OPENAI_API_CONFIGS: >-
        {"0": {"headers": {"X-OpenWebUI-Chat-Id": "{{CHAT_ID}}",
        "X-OpenWebUI-User-Id": "{{USER_ID}}", "X-OpenWebUI-Task": "{{TASK}}",
        "X-OpenWebUI-User-Name": "{{USER_NAME}}",
        "X-Message-Id": "{{MESSAGE_ID}}", "X-Parent-Message-Id": "{{USER_MESSAGE_PARENT_ID}}"}}}
      # Set this to true along with the secret, and it signs its users' ids.
      ENABLE_FORWARD_USER_INFO_HEADERS: ${ENABLE_FORWARD_USER_INFO_HEADERS:-false}
      FORWARD_USER_INFO_HEADER_JWT_SECRET: ${TOOLCARDS_USER_JWT_SECRET:-}
      ENABLE_OLLAMA_API: "false"
      # It makes the key that signs logins once, by default outside its volume.
      WEBUI_SECRET_KEY_FILE: /app/backend/data/.webui_secret_key
    ports: ["127.0.0.1:3000:8080"]
    volumes: ["openwebui:/app/backend/data"]
    depends_on:
      toolcards: {condition: service_healthy}

  postgres:
    profiles: [replicas]
    image: postgres:15
    restart: unless-stopped
    # It has no network and so needs no password. The replicas reach its socket through a volume.
    network_mode: none
    environment:
      POSTGRES_USER: toolcards
      POSTGRES_HOST_AUTH_METHOD: trust
    volumes:
      - postgres:/var/lib/postgresql/data
      - postgres-socket:/var/run/postgresql
    healthcheck:
      # Over TCP, which is still shut while the image sets the database up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=toolcards]
      interval: 2s
      retries: 30

  replica:
    <<: *proxy
    profiles: [replicas]
    deploy: {replicas: 2}
    environment:
      <<: *settings
      TOOLCARDS_STORE: postgresql://toolcards@/toolcards?host=/run/postgresql
    volumes:
      - data:/data
      - postgres-socket:/run/postgresql
    depends_on:
      postgres: {condition: service_healthy}

  balancer:
    profiles: [replicas]
    image: nginx:stable-alpine
    restart: unless-stopped
    ports: ["127.0.0.1:8791:8790"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    depends_on:
      replica: {condition: service_healthy}

networks:
  mongodb: {internal: true}

volumes:
  data:
  librechat-config:
  librechat-images:
  librechat-uploads:
  mongodb:
  openwebui:
  postgres:
  postgres-socket:
