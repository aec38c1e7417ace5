{{- $name := include "esker.name" . }}
{{- range $role := list "bookie" "broker" }}
{{- $own := get $.Values $role }}
{{- $isBookie := eq $role "bookie" }}
{{- $labels := printf "%s\napp.kubernetes.io/component: %s" (include "esker.labels" $) $role }}
{{- $secrets := dict "etcd" $.Values.etcd.tlsSecret "front" ($isBookie | ternary "" $.Values.certificateSecret) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
---
# Brokers keep nothing, and are a StatefulSet only for the names that their certificate has.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ $name }}-nodes
  replicas: {{ $own.replicas }}
  # They start together, as none is ready alone. An update still takes one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/config: {{ include "esker.config" (dict "root" $ "role" $role) | sha256sum | quote }}
    spec:
      serviceAccountName: {{ $name }}
      # A service named esker would set ESKER_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $isBookie | ternary $.Values.bookie.drainSeconds 60 | int }}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      {{- if $isBookie }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- $labels | nindent 18 }}
      {{- end }}
      containers:
        - name: esker
          image: {{ printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
          args: [serve, --config, /etc/esker/config/{{ $role }}.toml]
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: ESKER_ADVERTISE
              value: $(POD_NAME).{{ include "esker.domain" $ }}
            - name: ESKER_ZONE
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['topology.kubernetes.io/zone']" } }
            {{- with $.Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: https, containerPort: 8443 }
            - { name: nodes, containerPort: 7070 }
            {{- if not $isBookie }}
            - { name: pulsar, containerPort: 6651 }
            {{- end }}
          resources: {{ toJson $own.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          # A node waits for etcd and the bucket for as long as it takes, and a restart would not help it.
          startupProbe:
            {{- if $isBookie }}
            exec: { command: [sh, /etc/esker/config/join.sh] }
            {{- else }}
            httpGet: { scheme: HTTPS, port: https, path: /healthz }
            {{- end }}
            periodSeconds: 5
            timeoutSeconds: 45
            failureThreshold: 100000
          readinessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /readyz }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /healthz }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              {{- if $isBookie }}
              exec: { command: [sh, /etc/esker/config/drain.sh] }
              {{- else }}
              # Until the service has stopped sending it connections. It then hands its shards over by itself.
              exec: { command: [sleep, "5"] }
              {{- end }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/esker }
            - { name: config, mountPath: /etc/esker/config, readOnly: true }
            - { name: secrets, mountPath: /etc/esker/secrets, readOnly: true }
            {{- range $volume, $secret := $secrets }}
            {{- if $secret }}
            - { name: {{ $volume }}, mountPath: /etc/esker/{{ $volume }}, readOnly: true }
            {{- end }}
            {{- end }}
      volumes:
        - { name: config, configMap: { name: {{ $name }} } }
        - name: secrets
          secret:
            secretName: {{ include "esker.secret" $ | quote }}
            items:
              {{- range list "tokens" "ca.crt" "tls.crt" "tls.key" }}
              - { key: {{ . }}, path: {{ . }} }
              {{- end }}
        {{- range $volume, $secret := $secrets }}
        {{- if $secret }}
        - { name: {{ $volume }}, secret: { secretName: {{ quote $secret }} } }
        {{- end }}
        {{- end }}
        {{- if not $isBookie }}
        - { name: data, emptyDir: {} }
        {{- end }}
  {{- if $isBookie }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: {{ quote $own.storageClass }}
        resources: { requests: { storage: {{ quote $own.storage }} } }
  {{- end }}
{{- end }}
