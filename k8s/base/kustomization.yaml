apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, services.yaml, scaling.yaml, network-policy.yaml]
# Its name has a hash of its content, so a changed setting starts a rollout.
configMapGenerator:
  - name: sufficio
    literals:
      - SUFFICIO_GRPC=0.0.0.0:50051
      - SUFFICIO_HEALTH=0.0.0.0:50052
      - SUFFICIO_METRICS=0.0.0.0:9464
      - SUFFICIO_LOG=/var/lib/sufficio/log.db
      - SUFFICIO_LOG_MAX_AUDITS=500000
      - XDG_CACHE_HOME=/var/cache/sufficio
