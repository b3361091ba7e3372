# Made by `make manifests` from charts/sufficio.
apiVersion: v1
kind: Service
metadata:
  name: sufficio-console
  labels:
    app.kubernetes.io/name: sufficio-console
spec:
  selector: {app.kubernetes.io/name: sufficio-console}
  ports:
    - {name: http, port: 8080, targetPort: http}
