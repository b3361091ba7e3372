apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - {name: localhost/sufficio, newTag: gpu}
configMapGenerator:
  - name: sufficio
    behavior: merge
    literals:
      - SUFFICIO_BACKEND=cuda
      - CUDA_CACHE_PATH=/var/cache/sufficio/cuda
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: sufficio
      spec:
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: sufficio
                resources:
                  requests: {cpu: "4", memory: 4Gi}
                  limits: {cpu: "4", memory: 8Gi, nvidia.com/gpu: "1"}
