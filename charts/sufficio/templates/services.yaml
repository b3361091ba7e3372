{{- $name := include "sufficio.name" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels:
    {{- include "sufficio.labels" (list . $name) | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {app.kubernetes.io/name: {{ $name }}}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    {{- if .Values.http.enabled }}
    - {name: http, port: {{ int .Values.http.port }}, targetPort: http{{ if .Values.tls.enabled }}, appProtocol: https{{ end }}}
    {{- end }}
    {{- if .Values.shadow.enabled }}
    - {name: shadow, port: 8080, targetPort: shadow}
    {{- end }}
---
# Resolves to every pod, so that a client can balance its calls. The ordinary Service balances only connections.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-headless
  labels:
    {{- include "sufficio.labels" (list . $name) | nindent 4 }}
    app.kubernetes.io/component: headless
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: {{ $name }}}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
