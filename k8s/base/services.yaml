# Made by `make manifests` from charts/sufficio.
apiVersion: v1
kind: Service
metadata:
  name: sufficio
  labels:
    app.kubernetes.io/name: sufficio
spec:
  type: ClusterIP
  selector: {app.kubernetes.io/name: sufficio}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    - {name: http, port: 8000, targetPort: http}
---
# Resolves to every pod, so that a client can balance its calls. The ordinary Service balances only connections.
apiVersion: v1
kind: Service
metadata:
  name: sufficio-headless
  labels:
    app.kubernetes.io/name: sufficio
    app.kubernetes.io/component: headless
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: sufficio}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
