# CAMERA=rtsp://… EAREDGE_ADMIN_TOKEN=… docker compose up --detach, then open https://HOST:8443/
services:
  earedge:
    build: .
    command: [run, --camera, "${CAMERA:?set CAMERA}", --preview-host, 0.0.0.0, --event-log, /data/events.jsonl]
    environment:
      EAREDGE_ADMIN_TOKEN: "${EAREDGE_ADMIN_TOKEN:?set EAREDGE_ADMIN_TOKEN}"
      TZ: "${TZ:-UTC}"
    ports: ["8443:8443"]
    volumes: ["data:/data"]
    # devices: [/dev/video0]  # for CAMERA=0
    restart: unless-stopped
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
volumes:
  data:
