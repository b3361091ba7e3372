{{- if .Values.prometheusOperator.enabled -}}
{{- $name := include "sufficio.name" . -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels:
    {{- include "sufficio.labels" (list . $name) | fromYaml | merge (.Values.prometheusOperator.labels | default dict | deepCopy) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}, app.kubernetes.io/component: headless}
  endpoints:
    - {port: metrics, interval: 15s}
{{- end }}
