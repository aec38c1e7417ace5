{{/* A node's config file. Takes the root and the role. */}}
{{- define "esker.config" -}}
{{- $values := .root.Values }}
{{- $front := and (eq .role "broker") $values.certificateSecret | empty | ternary "secrets" "front" }}
{{- $own := dict
  "roles" .role
  "data-dir" "/var/lib/esker"
  "bucket" $values.bucket
  "metadata" (printf "etcd://%s" (join "," $values.etcd.endpoints))
  "listen" "0.0.0.0:8443"
  "internal-listen" "0.0.0.0:7070"
  "auth-secret-file" "/etc/esker/secrets/tokens"
  "tls-cert" (printf "/etc/esker/%s/tls.crt" $front)
  "tls-key" (printf "/etc/esker/%s/tls.key" $front)
  "internal-tls-cert" "/etc/esker/secrets/tls.crt"
  "internal-tls-key" "/etc/esker/secrets/tls.key"
  "internal-tls-ca" "/etc/esker/secrets/ca.crt"
}}
{{- if eq .role "broker" }}
{{- $_ := set $own "pulsar-listen" "0.0.0.0:6651" }}
{{- end }}
{{- if $values.etcd.tlsSecret }}
{{- $_ := merge $own (dict "etcd-ca" "/etc/esker/etcd/ca.crt" "etcd-cert" "/etc/esker/etcd/tls.crt" "etcd-key" "/etc/esker/etcd/tls.key") }}
{{- end }}
{{- $given := mergeOverwrite (dict) $values.settings (get $values .role).settings }}
{{- range $key, $_ := $given }}
{{- if hasKey $own $key }}{{ fail (printf "the chart itself sets %s; remove it from settings" $key) }}{{ end }}
{{- end }}
{{- range $key, $value := mergeOverwrite $given $own }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
