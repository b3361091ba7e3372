# Made by `make manifests` from charts/sufficio.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sufficio-console
  labels:
    app.kubernetes.io/name: sufficio-console
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sufficio-console}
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
