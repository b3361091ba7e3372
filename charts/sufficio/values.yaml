# docs/helm.md has examples. NAME below is RELEASE-sufficio, or just sufficio for a release of that name.

image:
  repository: localhost/sufficio
  # Default: cpu, or gpu with gpu.enabled.
  tag: ""
  # Also for bundles.image.
  pullPolicy: ""
imagePullSecrets: []

# Give an image or a volume, or URLs, or URLs beside either. With none, the image is localhost/sufficio-bundles:0.
bundles:
  # Built by k8s/bundles.Dockerfile, and copied into each pod.
  image: ""
  # A pod's volume, without its name: {persistentVolumeClaim: {claimName: models}}.
  volume: {}
  # The volume's folder that holds the bundles.
  subPath: ""
  # s3://, gs:// or https://, with no password or query.
  urls: []
  # A Secret whose key `urls` has signed URLs, or URLs with a password, separated by colons.
  urlsSecret: ""
  # The URL of an S3 store other than Amazon's.
  s3Endpoint: ""
  # A Secret whose keys become variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  credentialsSecret: ""
  # A Secret with a Google service account's key in key.json.
  googleKeySecret: ""

# For a cloud's workload identity. It gets no access to the Kubernetes API.
serviceAccount:
  create: false
  # Default: NAME if it is created.
  name: ""
  annotations: {}

# The flags of `sufficio serve`, without their leading dashes.
settings:
  log: /var/lib/sufficio/log.db
  log-max-audits: 500000
# Other variables of the server, such as OTEL_TRACES_SAMPLER. They go in a ConfigMap, so put credentials in `secret`.
env: {}
# A Secret whose keys become variables, and override `settings`: SUFFICIO_LOG with a PostgreSQL URL, and SUFFICIO_TOKEN.
# One that is named here must exist. Default: NAME, if it exists.
secret: ""
# A Secret whose key `tokens` has a token on each line. Changing it needs no restart.
tokensSecret: ""

# The REST APIs. Move them, or turn them off, if a sidecar has this port.
http:
  enabled: true
  port: 8000

tls:
  enabled: false
  # As cert-manager or `kubectl create secret tls` makes it. Default: NAME-tls.
  secret: ""
  # Demand client certificates from the authority in that Secret's ca.crt.
  mutual: false

# The port for KServe's logger.
shadow:
  enabled: false
  # A Secret whose key `token` opens this port and no other. One that is named here must exist.
  # Default: NAME-shadow, if it exists.
  tokenSecret: ""

versions:
  enabled: false
  # Yours, with at least one MODEL.versions.toml. Changing it needs no rollout. Default: NAME-versions.
  configMap: ""

# One NVIDIA GPU for each pod.
gpu:
  enabled: false

# It needs the fleet's PostgreSQL log in the SUFFICIO_LOG of `secret`.
console:
  enabled: false
  # Its address as people open it, for the alerts' links.
  url: http://localhost:8080
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {cpu: "1", memory: 1Gi}

prometheusOperator:
  # The ServiceMonitor, and the next two.
  enabled: false
  # Each covers every release that a Prometheus scrapes, so leave them on in only one.
  rules: true
  dashboard: true
  # Those that your Prometheus selects ServiceMonitors and PrometheusRules by.
  labels: {}

autoscaling:
  enabled: true
  minReplicas: 2
  maxReplicas: 10
  cpuPercent: 70
  # Replaces cpuPercent with gpu.enabled: the audits in each pod's queues. It needs prometheus-adapter.
  queuedAudits: 16
# Without autoscaling.
replicas: 2

# Merged over 2 cores and 1 to 2 GiB, or with gpu.enabled 4 cores, 4 to 8 GiB and a GPU.
# Where a request would then be over its limit, the one that you give is both.
resources: {}
# Room for fetched bundles, GPU kernels and TensorRT engines; and with settings.workers, as much again for their copies.
cacheSize: 8Gi

service:
  type: ClusterIP
  annotations: {}

networkPolicy:
  enabled: true
  monitoringNamespace: monitoring
  # More rules: for a load balancer's addresses, say, or a remote model's server. The console gets the egress too.
  extraIngress: []
  extraEgress: []

# For the server's pods.
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
extraVolumes: []
extraVolumeMounts: []
