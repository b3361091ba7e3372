# Needs the Secret sufficio, with the fleet's PostgreSQL log in SUFFICIO_LOG.
# Its pods have a name label of their own, so that nothing of the server's selects them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [deployment.yaml, service.yaml, network-policy.yaml]
