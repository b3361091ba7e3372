{{- if .Values.serviceAccount.create -}}
{{- $name := include "sufficio.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Values.serviceAccount.name | default $name | quote }}
  labels:
    {{- include "sufficio.labels" (list . $name) | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
