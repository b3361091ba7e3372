{{- $name := include "sufficio.name" . -}}
{{- if .Values.autoscaling.enabled -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels:
    {{- include "sufficio.labels" (list . $name) | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    {{- if .Values.gpu.enabled }}
    # A full GPU pod leaves most of its cores idle. k8s/monitoring/prometheus-adapter.yaml makes this metric.
    - type: Pods
      pods:
        metric: {name: sufficio_queued_audits}
        target: {type: AverageValue, averageValue: {{ quote .Values.autoscaling.queuedAudits }}}
    {{- else }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .Values.autoscaling.cpuPercent }}}
    {{- end }}
  behavior:
    # Longer than a connection's maximum age, within which clients find new pods.
    scaleDown: {stabilizationWindowSeconds: 600}
---
{{ end -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels:
    {{- include "sufficio.labels" (list . $name) | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
