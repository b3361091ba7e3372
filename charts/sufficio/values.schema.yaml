# `make manifests` adds the server's settings to this, and writes values.schema.json.
$schema: http://json-schema.org/draft-07/schema#
type: object
additionalProperties: false
# Helm deletes a key that is given no value.
required: [image, bundles, serviceAccount, http, tls, shadow, versions, gpu, console, prometheusOperator, autoscaling, replicas,
  cacheSize, service, networkPolicy]
definitions:
  name: {type: string, maxLength: 253, pattern: "^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$"}
  strings: {type: object, additionalProperties: {type: string}}
  objects: {type: array, items: {type: object}}
  named: {type: array, items: {type: object, required: [name]}}
  flag: {type: boolean}
  count: {type: integer, minimum: 1}
  quantity: {type: [string, number], pattern: "^[0-9]+(\\.[0-9]+)?(m|k|[MGTP]|[KMGTP]i)?$", minimum: 0}
  quantities: {type: object, additionalProperties: {$ref: "#/definitions/quantity"}}
  resources:
    type: object
    additionalProperties: false
    properties:
      requests: {$ref: "#/definitions/quantities"}
      limits: {$ref: "#/definitions/quantities"}
properties:
  # Helm gives this to a chart that is part of another.
  global: {type: object}
  image:
    type: object
    additionalProperties: false
    required: [repository]
    properties:
      repository: {type: string, pattern: "^([^\\s/]+/)*[^\\s/:@]+$"}
      tag: {type: [string, integer], pattern: "^(\\w[-\\w.]*(@sha256:[0-9a-f]{64})?)?$"}
      pullPolicy: {enum: ["", Always, IfNotPresent, Never]}
  imagePullSecrets: {$ref: "#/definitions/named"}
  bundles:
    type: object
    additionalProperties: false
    properties:
      image: {type: string, pattern: "^\\S*$"}
      volume: {type: object, maxProperties: 1, additionalProperties: {type: object}}
      subPath: {type: string, pattern: "^([^/].*)?$"}
      urls: {type: array, uniqueItems: true, items: {type: string, pattern: "^(s3|gs|https)://[^\\s/]+(/.*)?$"}}
      urlsSecret: {$ref: "#/definitions/name"}
      s3Endpoint: {type: string, pattern: "^(https?://[^\\s/@]+(/\\S*)?)?$"}
      credentialsSecret: {$ref: "#/definitions/name"}
      googleKeySecret: {$ref: "#/definitions/name"}
  serviceAccount:
    type: object
    additionalProperties: false
    required: [create]
    properties:
      create: {$ref: "#/definitions/flag"}
      name: {$ref: "#/definitions/name"}
      annotations: {$ref: "#/definitions/strings"}
  settings: {type: object, additionalProperties: false}
  env:
    type: object
    propertyNames: {pattern: "^[A-Za-z_][A-Za-z0-9_]*$"}
    additionalProperties: {type: [string, number, boolean]}
  secret: {$ref: "#/definitions/name"}
  tokensSecret: {$ref: "#/definitions/name"}
  http:
    type: object
    additionalProperties: false
    required: [enabled, port]
    properties:
      enabled: {$ref: "#/definitions/flag"}
      port: {type: integer, minimum: 1024, maximum: 65535}
  tls:
    type: object
    additionalProperties: false
    required: [enabled]
    properties:
      enabled: {$ref: "#/definitions/flag"}
      secret: {$ref: "#/definitions/name"}
      mutual: {$ref: "#/definitions/flag"}
  shadow:
    type: object
    additionalProperties: false
    required: [enabled]
    properties:
      enabled: {$ref: "#/definitions/flag"}
      tokenSecret: {$ref: "#/definitions/name"}
  versions:
    type: object
    additionalProperties: false
    required: [enabled]
    properties:
      enabled: {$ref: "#/definitions/flag"}
      configMap: {$ref: "#/definitions/name"}
  gpu:
    type: object
    additionalProperties: false
    required: [enabled]
    properties:
      enabled: {$ref: "#/definitions/flag"}
  console:
    type: object
    additionalProperties: false
    required: [enabled, url]
    properties:
      enabled: {$ref: "#/definitions/flag"}
      url: {type: string, pattern: "^https?://[^\\s\"\\\\]+$"}
      resources: {$ref: "#/definitions/resources"}
  prometheusOperator:
    type: object
    additionalProperties: false
    required: [enabled]
    properties:
      enabled: {$ref: "#/definitions/flag"}
      rules: {$ref: "#/definitions/flag"}
      dashboard: {$ref: "#/definitions/flag"}
      labels: {$ref: "#/definitions/strings"}
  autoscaling:
    type: object
    additionalProperties: false
    required: [enabled, minReplicas, maxReplicas, cpuPercent, queuedAudits]
    properties:
      enabled: {$ref: "#/definitions/flag"}
      minReplicas: {$ref: "#/definitions/count"}
      maxReplicas: {$ref: "#/definitions/count"}
      cpuPercent: {$ref: "#/definitions/count"}
      queuedAudits: {$ref: "#/definitions/count"}
  replicas: {type: integer, minimum: 0}
  resources: {$ref: "#/definitions/resources"}
  cacheSize: {$ref: "#/definitions/quantity"}
  service:
    type: object
    additionalProperties: false
    required: [type]
    properties:
      type: {enum: [ClusterIP, NodePort, LoadBalancer]}
      annotations: {$ref: "#/definitions/strings"}
  networkPolicy:
    type: object
    additionalProperties: false
    required: [enabled, monitoringNamespace]
    properties:
      enabled: {$ref: "#/definitions/flag"}
      monitoringNamespace: {type: string, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
      extraIngress: {$ref: "#/definitions/objects"}
      extraEgress: {$ref: "#/definitions/objects"}
  podAnnotations: {$ref: "#/definitions/strings"}
  podLabels: {$ref: "#/definitions/strings"}
  nodeSelector: {$ref: "#/definitions/strings"}
  tolerations: {$ref: "#/definitions/objects"}
  affinity:
    type: object
    propertyNames: {enum: [nodeAffinity, podAffinity, podAntiAffinity]}
  priorityClassName: {$ref: "#/definitions/name"}
  extraVolumes: {$ref: "#/definitions/named"}
  extraVolumeMounts: {$ref: "#/definitions/named"}
