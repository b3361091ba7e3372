# Made by `make manifests` from charts/sufficio.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: sufficio
  labels:
    app.kubernetes.io/name: sufficio
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: sufficio, app.kubernetes.io/component: headless}
  endpoints:
    - {port: metrics, interval: 15s}
