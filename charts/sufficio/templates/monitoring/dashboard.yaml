{{- if and .Values.prometheusOperator.enabled .Values.prometheusOperator.dashboard -}}
{{- $name := include "sufficio.name" . -}}
{{- $dashboard := .Files.Get "files/dashboard.json" -}}
{{- if ne $name "sufficio" -}}
{{- /* Grafana stops updating dashboards that share a uid or a title. */ -}}
{{- $own := dict "uid" (print "sufficio-" (sha256sum $name | trunc 8)) "title" (printf "Sufficio (%s)" .Release.Name) -}}
{{- $dashboard = mergeOverwrite (fromJson $dashboard) $own | toPrettyJson -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels:
    {{- include "sufficio.labels" (list . $name) | nindent 4 }}
    # As Grafana's sidecar expects.
    grafana_dashboard: "1"
data:
  {{ $name }}.json: |
    {{- trim $dashboard | nindent 4 }}
{{- end }}
