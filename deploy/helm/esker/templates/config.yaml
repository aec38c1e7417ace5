apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "esker.name" . }}
  labels: {{- include "esker.labels" . | nindent 4 }}
data:
  {{- range $role := list "broker" "bookie" }}
  {{ $role }}.toml: | {{- include "esker.config" (dict "root" $ "role" $role) | trim | nindent 4 }}
  {{- end }}
  # A bookie's way to operate its cluster.
  cluster.sh: |
    ESKER_TOKEN=$(esker token create --auth-secret-file /etc/esker/secrets/tokens --subject esker-node --admin --expires 1d) \
      ESKER_URL=https://localhost:8443 SSL_CERT_FILE=/etc/esker/secrets/ca.crt exec esker cluster "$@"
  drain.sh: |
    exec sh /etc/esker/config/cluster.sh drain "$ESKER_ADVERTISE:7070"
  # After a restart it is still marked from its own drain. The next bookie is stopped only once this has succeeded.
  join.sh: |
    sh /etc/esker/config/cluster.sh undrain "$ESKER_ADVERTISE:7070" && timeout 10 sh /etc/esker/config/cluster.sh wait
