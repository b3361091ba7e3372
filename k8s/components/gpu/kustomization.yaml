# Made by `make manifests` from charts/sufficio.
# The autoscaler needs prometheus-adapter, with the rule in k8s/monitoring/prometheus-adapter.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
- name: sufficio
  behavior: merge
  literals:
  - CUDA_CACHE_PATH=/var/cache/sufficio/cuda
  - SUFFICIO_BACKEND=cuda
images:
- name: localhost/sufficio
  newTag: gpu
patches:
- target:
    kind: Deployment
    name: sufficio
  patch: |
    - op: replace
      path: /spec/strategy/rollingUpdate/maxUnavailable
      value: 1
    - op: replace
      path: /spec/strategy/rollingUpdate/maxSurge
      value: 0
    - op: add
      path: /spec/template/spec/tolerations
      value:
      - key: nvidia.com/gpu
        operator: Exists
        effect: NoSchedule
    - op: replace
      path: /spec/template/spec/containers/0/resources/limits/cpu
      value: '4'
    - op: replace
      path: /spec/template/spec/containers/0/resources/limits/memory
      value: 8Gi
    - op: add
      path: /spec/template/spec/containers/0/resources/limits/nvidia.com~1gpu
      value: '1'
    - op: replace
      path: /spec/template/spec/containers/0/resources/requests/cpu
      value: '4'
    - op: replace
      path: /spec/template/spec/containers/0/resources/requests/memory
      value: 4Gi
- target:
    kind: HorizontalPodAutoscaler
    name: sufficio
  patch: |
    - op: replace
      path: /spec/metrics/0
      value:
        type: Pods
        pods:
          metric:
            name: sufficio_queued_audits
          target:
            type: AverageValue
            averageValue: '16'
