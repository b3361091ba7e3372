{{- if .Values.networkPolicy.enabled -}}
{{- $name := include "sufficio.name" . -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "sufficio.labels" (list . $name) | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {sufficio-client: "true"}
      ports:
        - {port: grpc}
        {{- if .Values.http.enabled }}
        - {port: http}
        {{- end }}
        {{- if .Values.shadow.enabled }}
        - {port: shadow}
        {{- end }}
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Values.networkPolicy.monitoringNamespace }}}
      ports:
        - {port: metrics}
    {{- range .Values.networkPolicy.extraIngress }}
    - {{ toJson . }}
    {{- end }}
  egress:
    - to:
        - podSelector: {}
    # DNS, PostgreSQL, PgBouncer and an OpenTelemetry collector, wherever they are.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53}
        - {port: 5432}
        - {port: 6432}
        - {port: 4317}
    {{- if or .Values.bundles.urls .Values.bundles.urlsSecret }}
    # The bundles' stores. A policy cannot name a host.
    - ports:
        {{- range include "sufficio.storePorts" . | fromJsonArray }}
        - {port: {{ . }}}
        {{- end }}
    {{- if or .Values.serviceAccount.create .Values.serviceAccount.name }}
    {{- $urls := toJson .Values.bundles.urls }}
    {{- if contains "\"s3://" $urls }}
    # The agent of EKS Pod Identity.
    - to: [{ipBlock: {cidr: 169.254.170.23/32}}]
      ports: [{port: 80}]
    {{- end }}
    {{- if contains "\"gs://" $urls }}
    # GKE's workload identity, with Dataplane V2 and without it.
    - to: [{ipBlock: {cidr: 169.254.169.254/32}}]
      ports: [{port: 80}, {port: 8080}]
    - to: [{ipBlock: {cidr: 169.254.169.252/32}}]
      ports: [{port: 987}, {port: 988}]
    {{- end }}
    {{- end }}
    {{- end }}
    {{- range .Values.networkPolicy.extraEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
