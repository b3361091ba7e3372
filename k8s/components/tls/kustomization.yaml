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
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: sufficio
      spec:
        template:
          spec:
            containers:
              - name: sufficio
                volumeMounts:
                  - {name: tls, mountPath: /etc/sufficio/tls, readOnly: true}
            volumes:
              - name: tls
                secret: {secretName: sufficio-tls, defaultMode: 0440}
