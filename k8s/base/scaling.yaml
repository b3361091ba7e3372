# Made by `make manifests` from charts/sufficio.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sufficio
  labels:
    app.kubernetes.io/name: sufficio
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sufficio}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: sufficio
  labels:
    app.kubernetes.io/name: sufficio
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: sufficio}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    # Longer than a connection's maximum age, within which clients find new pods.
    scaleDown: {stabilizationWindowSeconds: 600}
