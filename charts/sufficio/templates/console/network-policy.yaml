{{- if and .Values.console.enabled .Values.networkPolicy.enabled -}}
{{- $name := print (include "sufficio.name" .) "-console" -}}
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
  # It shows every caller's pictures, so being a caller is not enough. A port-forward needs no rule.
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {sufficio-console-client: "true"}
      ports:
        - {port: http}
  egress:
    - to:
        - podSelector: {}
    # DNS, PostgreSQL and PgBouncer, wherever they are.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53}
        - {port: 5432}
        - {port: 6432}
    {{- range .Values.networkPolicy.extraEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
