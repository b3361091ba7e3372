{{- if and .Values.prometheusOperator.enabled .Values.prometheusOperator.rules -}}
{{- $name := include "sufficio.name" . -}}
{{- $rules := regexReplaceAll "(?m)^#.*\n" (.Files.Get "files/rules.yaml") "" -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels:
    {{- include "sufficio.labels" (list . $name) | fromYaml | merge (.Values.prometheusOperator.labels | default dict | deepCopy) | toYaml | nindent 4 }}
spec:
  {{- $rules | replace "http://localhost:8080" (trimSuffix "/" .Values.console.url) | trim | nindent 2 }}
{{- end }}
