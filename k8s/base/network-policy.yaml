# Made by `make manifests` from charts/sufficio.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sufficio
  labels:
    app.kubernetes.io/name: sufficio
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sufficio}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {sufficio-client: "true"}
      ports:
        - {port: grpc}
        - {port: http}
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: "monitoring"}
      ports:
        - {port: metrics}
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
