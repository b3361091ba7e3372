"""Renders the chart with the real Helm, and reads what comes out."""

import re
import subprocess

import yaml

from tests.support.images import ROOT
from tests.support.servers import program

CHART = ROOT / "charts/sufficio"
EXAMPLES = list(map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/helm.md").read_text(), re.DOTALL)))
EVERYTHING = yaml.safe_load("""
    image: {repository: "registry.example:5000/sufficio", tag: 20260101, pullPolicy: Always}
    imagePullSecrets: [{name: registry}]
    bundles:
      volume: {persistentVolumeClaim: {claimName: models}}
      subPath: "2026"
      urls: ["s3://bucket/a b#c", "gs://bucket/models", "https://store.example:8443/parts"]
      urlsSecret: "0"
      s3Endpoint: http://minio.storage:9000
      credentialsSecret: "1"
      googleKeySecret: "2"
    serviceAccount: {create: true, annotations: {example.com/role: "a: b"}}
    settings: {backend: tensorrt, log-max-audits: 10000000, sample-rate: 0.05, drain-seconds: 60.5, budget: 0}
    env: {OTEL_SDK_DISABLED: true, HTTP_RETRIES: 3}
    secret: "3"
    tokensSecret: "4"
    http: {port: 8100}
    tls: {enabled: true, mutual: true, secret: "5"}
    shadow: {enabled: true, tokenSecret: "6"}
    versions: {enabled: true, configMap: "7"}
    gpu: {enabled: true}
    console: {enabled: true, url: "https://console.example/"}
    prometheusOperator: {enabled: true, labels: {release: prometheus}}
    autoscaling: {minReplicas: 1, maxReplicas: 3, queuedAudits: 8}
    resources: {limits: {cpu: 8, memory: 16Gi}}
    cacheSize: 20Gi
    service: {type: NodePort, annotations: {example.com/internal: "true"}}
    networkPolicy:
      monitoringNamespace: "8"
      extraIngress: [{from: [{ipBlock: {cidr: 192.0.2.0/24}}]}]
      extraEgress: [{ports: [{port: 8001}]}]
    podAnnotations: {example.com/note: "no"}
    podLabels: {line: "9"}
    nodeSelector: {pool: gpu}
    tolerations: [{key: spot, operator: Exists}]
    affinity:
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack, labelSelector: {matchLabels: {line: "9"}}}]
    priorityClassName: system-cluster-critical
    extraVolumes: [{name: authority, configMap: {name: authority}}]
    extraVolumeMounts: [{name: authority, mountPath: /etc/authority}]
""")


class RefusedValuesError(Exception):
    pass


def template(values, release="sufficio"):
    command = [program("helm"), "template", release, CHART, "--values=-"]
    done = subprocess.run(command, input=yaml.safe_dump(values), capture_output=True, text=True)
    if done.returncode:
        raise RefusedValuesError(done.stderr)
    return done.stdout


def render(values, release="sufficio"):
    return by_name(template(values, release))


def by_name(text):
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.load_all(text, yaml.CSafeLoader)}


def selected_by(resources, resource):
    """The names of the Deployments, or for a ServiceMonitor the Services, that a resource acts on."""
    spec = resource.get("spec", {})
    if "scaleTargetRef" in spec:
        return {spec["scaleTargetRef"]["name"]}
    if (selector := spec.get("selector", spec.get("podSelector"))) is None:
        return None
    wanted = selector.get("matchLabels", selector).items()
    if resource["kind"] == "ServiceMonitor":
        labelled = {name: each for (kind, name), each in resources.items() if kind == "Service"}
    else:
        labelled = {name: each["spec"]["template"] for (kind, name), each in resources.items() if kind == "Deployment"}
    return {name for name, each in labelled.items() if wanted <= each["metadata"]["labels"].items()}
