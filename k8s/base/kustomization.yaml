# Made by `make manifests` from charts/sufficio.
# The ConfigMap's name has a hash of its content, so a changed setting starts a rollout.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- deployment.yaml
- services.yaml
- scaling.yaml
- network-policy.yaml
configMapGenerator:
- name: sufficio
  literals:
  - SUFFICIO_GRPC=0.0.0.0:50051
  - SUFFICIO_HEALTH=0.0.0.0:50052
  - SUFFICIO_HTTP=0.0.0.0:8000
  - SUFFICIO_LOG=/var/lib/sufficio/log.db
  - SUFFICIO_LOG_MAX_AUDITS=500000
  - SUFFICIO_METRICS=0.0.0.0:9464
  - XDG_CACHE_HOME=/var/cache/sufficio
