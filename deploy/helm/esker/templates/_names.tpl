{{/* Short enough for the labels that a StatefulSet derives from it. */}}
{{- define "esker.name" -}}
{{ contains "esker" .Release.Name | ternary .Release.Name (printf "%s-esker" .Release.Name) | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "esker.labels" -}}
app.kubernetes.io/name: esker
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Each pod has a name below this one. */}}
{{- define "esker.domain" -}}
{{ include "esker.name" . }}-nodes.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "esker.secret" -}}
{{ .Values.existingSecret | default (include "esker.name" .) }}
{{- end }}
