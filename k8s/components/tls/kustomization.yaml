# Made by `make manifests` from charts/sufficio.
# Needs the Secret sufficio-tls, as cert-manager or `kubectl create secret tls` makes it.
# For mutual TLS, also set SUFFICIO_TLS_CLIENT_CA=/etc/sufficio/tls/ca.crt.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
- name: sufficio
  behavior: merge
  literals:
  - SUFFICIO_TLS_CERT=/etc/sufficio/tls/tls.crt
  - SUFFICIO_TLS_KEY=/etc/sufficio/tls/tls.key
patches:
- target:
    kind: Deployment
    name: sufficio
  patch: |
    - op: add
      path: /spec/template/spec/containers/0/volumeMounts/-
      value:
        name: tls
        mountPath: /etc/sufficio/tls
        readOnly: true
    - op: add
      path: /spec/template/spec/volumes/-
      value:
        name: tls
        secret:
          secretName: sufficio-tls
          defaultMode: 288
- target:
    kind: Service
    name: sufficio
  patch: |
    - op: add
      path: /spec/ports/1/appProtocol
      value: https
