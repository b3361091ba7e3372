# An image that holds only bundles: docker build -f k8s/bundles.Dockerfile -t REGISTRY/sufficio-bundles:1 models/
FROM busybox:1.37
COPY --chown=10001:10001 . /bundles
USER 10001:10001
