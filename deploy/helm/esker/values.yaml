image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullSecrets: []

# Required: s3://BUCKET[/PREFIX] or gs://BUCKET[/PREFIX].
bucket: ""

etcd:
  # Required: HOST:PORT of each member.
  endpoints: []
  # A Secret with ca.crt, tls.crt and tls.key, for an etcd with TLS.
  tlsSecret: ""

# A Secret with tokens, ca.crt, tls.crt and tls.key. Without one the chart makes it once, and keeps it.
# Tools that render without a cluster, such as Argo CD, would make a new one each time, so they need yours.
existingSecret: ""
# A Secret with tls.crt and tls.key for clients to see, in place of the nodes' own.
certificateSecret: ""
# Further names for the certificate that the chart makes.
hostnames: []

# Further keys for every node's config file, such as segment-age: 30s.
settings: {}
# Such as AWS_REGION, or keys for the bucket, in Kubernetes' own form.
env: []

serviceAccount:
  # For the cloud identity that may use the bucket.
  annotations: {}

service:
  type: ClusterIP
  annotations: {}

broker:
  replicas: 3
  settings:
    memory: 2GiB
  resources:
    requests: { cpu: "1", memory: 4Gi }
    limits: { memory: 4Gi }
  nodeSelector: {}
  tolerations: []

bookie:
  replicas: 3
  settings:
    memory: 2GiB
    # Keep it below the volume's size.
    journal-size: 70GiB
  resources:
    requests: { cpu: "1", memory: 4Gi }
    limits: { memory: 4Gi }
  nodeSelector: {}
  tolerations: []
  # A class of local volumes, with volumeBindingMode WaitForFirstConsumer.
  storageClass: local-storage
  storage: 100Gi
  # How long a stopping bookie may drain.
  drainSeconds: 600
