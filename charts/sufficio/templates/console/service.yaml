{{- if .Values.console.enabled -}}
{{- $name := print (include "sufficio.name" .) "-console" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels:
    {{- include "sufficio.labels" (list . $name) | nindent 4 }}
spec:
  selector: {app.kubernetes.io/name: {{ $name }}}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- end }}
