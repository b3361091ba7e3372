# Made by `make manifests` from charts/sufficio.
# Point an InferenceService's logger at http://kserve:TOKEN@sufficio.NAMESPACE:8080/.
# TOKEN is the key `token` of the Secret sufficio-shadow, and opens only this port.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
- name: sufficio
  behavior: merge
  literals:
  - SUFFICIO_SHADOW=0.0.0.0:8080
patches:
- patch: |
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: sufficio
    spec:
      template:
        spec:
          containers:
          - name: sufficio
            env:
            - name: SUFFICIO_SHADOW_TOKEN
              valueFrom:
                secretKeyRef:
                  name: sufficio-shadow
                  key: token
                  optional: true
- target:
    kind: Deployment
    name: sufficio
  patch: |
    - op: add
      path: /spec/template/spec/containers/0/ports/-
      value:
        name: shadow
        containerPort: 8080
- target:
    kind: Service
    name: sufficio
  patch: |
    - op: add
      path: /spec/ports/-
      value:
        name: shadow
        port: 8080
        targetPort: shadow
- target:
    kind: NetworkPolicy
    name: sufficio
  patch: |
    - op: add
      path: /spec/ingress/0/ports/-
      value:
        port: shadow
