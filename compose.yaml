# One node with tokens, at http://127.0.0.1:8080. Its records and its secret are in the volume.
#   docker compose up --detach
#   docker compose exec esker esker token create --subject admin --admin
services:
  secret:
    build: .
    entrypoint: [sh, -c]
    command: ["test -s secret || (umask 077 && head -c 32 /dev/urandom | base64 >secret)"]
    volumes: ["data:/var/lib/esker"]

  esker:
    build: .
    depends_on:
      secret: { condition: service_completed_successfully }
    environment:
      ESKER_AUTH_SECRET_FILE: /var/lib/esker/secret
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["data:/var/lib/esker"]
    restart: unless-stopped
    stop_grace_period: 60s
    cap_drop: [ALL]

volumes:
  data:
