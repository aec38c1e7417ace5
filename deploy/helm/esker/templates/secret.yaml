{{- if not .Values.existingSecret }}
{{- $name := include "esker.name" . }}
{{- $names := concat (list (printf "*.%s" (include "esker.domain" .)) (printf "%s.%s.svc" $name .Release.Namespace) $name "localhost") .Values.hostnames }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- if not $data }}
{{- $authority := genCAWithKey (printf "%s authority" $name) 10950 (genPrivateKey "ecdsa") }}
{{- $data = dict "tokens" (randAlphaNum 48 | b64enc) "ca.crt" (b64enc $authority.Cert) "ca.key" (b64enc $authority.Key) }}
{{- end }}
{{- /* Signed anew by each upgrade, for the names of that time. Nodes take it up without a restart. */}}
{{- $authority := buildCustomCert (get $data "ca.crt") (get $data "ca.key") }}
{{- $own := genSignedCertWithKey $name (list "127.0.0.1") $names 3650 $authority (genPrivateKey "ecdsa") }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "esker.labels" . | nindent 4 }}
  annotations:
    # Like the bookies' volumes, it outlives the release, and so do the tokens that it signed.
    helm.sh/resource-policy: keep
data:
  {{- pick $data "tokens" "ca.crt" "ca.key" | toYaml | nindent 2 }}
  tls.crt: {{ b64enc $own.Cert }}
  tls.key: {{ b64enc $own.Key }}
{{- end }}
