apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "esker.name" . }}
  labels: {{- include "esker.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.serviceAccount.annotations | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "esker.name" . }}
  labels: {{- include "esker.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "esker.labels" . | nindent 4 }}
    app.kubernetes.io/component: broker
  ports:
    - { name: https, port: 8443 }
    - { name: pulsar, port: 6651 }
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "esker.name" . }}-nodes
  labels: {{- include "esker.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # Nodes must find each other before they are ready, and while they drain.
  publishNotReadyAddresses: true
  selector: {{- include "esker.labels" . | nindent 4 }}
  ports:
    - { name: nodes, port: 7070 }
