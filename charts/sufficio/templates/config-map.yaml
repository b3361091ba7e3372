{{- $name := include "sufficio.name" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels:
    {{- include "sufficio.labels" (list . $name) | nindent 4 }}
data:
  {{- include "sufficio.variables" . | nindent 2 }}
