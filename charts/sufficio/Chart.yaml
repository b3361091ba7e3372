apiVersion: v2
name: sufficio
description: Serves an image classifier, and returns the evidence for each prediction
type: application
version: 0.1.0
appVersion: 0.1.0
# gRPC probes.
kubeVersion: ">=1.27.0-0"
