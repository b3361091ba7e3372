# Point an InferenceService's logger at http://sufficio.NAMESPACE:8080/.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: sufficio
    behavior: merge
    literals:
      - SUFFICIO_SHADOW=0.0.0.0:8080
patches:
  - target: {kind: Deployment, name: sufficio}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/ports/-, value: {name: shadow, containerPort: 8080}}
  - target: {kind: Service, name: sufficio}
    patch: |-
      - {op: add, path: /spec/ports/-, value: {name: shadow, port: 8080, targetPort: shadow}}
  - target: {kind: NetworkPolicy, name: sufficio}
    patch: |-
      - {op: add, path: /spec/ingress/0/ports/-, value: {port: shadow}}
