# Made by `make manifests` from charts/sufficio.
# Needs the ConfigMap sufficio-versions, with at least one NAME.versions.toml. A change to it needs no rollout.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- target:
    kind: Deployment
    name: sufficio
  patch: |
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: /versions
    - op: add
      path: /spec/template/spec/containers/0/volumeMounts/-
      value:
        name: versions
        mountPath: /versions
        readOnly: true
    - op: add
      path: /spec/template/spec/volumes/-
      value:
        name: versions
        configMap:
          name: sufficio-versions
