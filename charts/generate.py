"""Writes what follows from the Helm chart: the kustomize files in k8s/, and the chart's own schema and copies.

A kustomize component is the difference that turning it on makes to the chart's output.
"""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml

from sufficio.server.settings import ServerSettings

ROOT = Path(__file__).resolve().parent.parent
CHART = "charts/sufficio"

# The components that change the base's resources, and what their users must know.
PATCHES = {
    "gpu": "The autoscaler needs prometheus-adapter, with the rule in k8s/monitoring/prometheus-adapter.yaml.",
    "shadow": "Point an InferenceService's logger at http://kserve:TOKEN@sufficio.NAMESPACE:8080/.\n"
    "# TOKEN is the key `token` of the Secret sufficio-shadow, and opens only this port.",
    "tls": "Needs the Secret sufficio-tls, as cert-manager or `kubectl create secret tls` makes it.\n"
    "# For mutual TLS, also set SUFFICIO_TLS_CLIENT_CA=/etc/sufficio/tls/ca.crt.",
    "versions": "Needs the ConfigMap sufficio-versions, with at least one NAME.versions.toml. "
    "A change to it needs no rollout.",
}
_BASE = ["deployment.yaml", "services.yaml", "scaling.yaml", "network-policy.yaml"]
_HEADER = "# Made by `make manifests` from charts/sufficio.\n"
_HELM_ONLY = r"(?m)^ *(app.kubernetes.io/(instance|managed-by)|helm.sh/chart|annotations:\n *checksum/settings):.*\n"
# Ports and credentials, which the chart sets from its other values.
_CHART_SETTINGS = r"grpc|http|metrics|health|shadow|tls_.*|(shadow_)?token(_file)?"


def generated_files(helm):
    """The text of each generated file, by its path in the repository."""
    files = {f"{CHART}/values.schema.json": json.dumps(_schema(), indent=2) + "\n"}
    for name in ("rules.yaml", "dashboard.json"):
        files[f"{CHART}/files/{name}"] = (ROOT / "k8s/monitoring" / name).read_text()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / CHART, Path(folder, CHART))
        for path, text in files.items():
            Path(folder, path).write_text(text)
        manifests = _kustomize_files(lambda *features: _render(helm, Path(folder, CHART), features))
    return files | {f"k8s/{path}": _HEADER + text for path, text in manifests.items()}


def _schema():
    schema, server = (
        yaml.safe_load((ROOT / CHART / "values.schema.yaml").read_text()),
        ServerSettings.model_json_schema(),
    )
    settings = schema["properties"]["settings"]["properties"] = {}
    for name, field in server["properties"].items():
        if not re.fullmatch(_CHART_SETTINGS, name):
            kind = field.get("anyOf", [field])[0]
            kind = server["$defs"][kind["$ref"].rpartition("/")[2]] if "$ref" in kind else kind
            limits = {key: value for key, value in kind.items() if key not in ("title", "default", "description")}
            settings[name.replace("_", "-")] = {"description": field["description"], **limits}
    return schema


def _render(helm, chart, features):
    """Each template's output for a release named sufficio, without what only Helm needs."""
    command = [helm, "template", "sufficio", chart, *(f"--set={feature}.enabled=true" for feature in features)]
    output = re.sub(r"(?m) +$", "", re.sub(_HELM_ONLY, "", subprocess.check_output(command, text=True)))
    parts, templates = re.split(r"(?m)^---\n# Source: sufficio/templates/(.*)\n", output)[1:], {}
    for template, text in zip(parts[::2], parts[1::2], strict=True):
        templates.setdefault(template, []).append(text.strip() + "\n")
    return {template: "---\n".join(documents) for template, documents in templates.items()}


def _kustomize_files(render):
    base, additions = render(), render("console", "prometheusOperator")
    files = {f"base/{name}": base[name] for name in _BASE}
    files["base/kustomization.yaml"] = (
        "# The ConfigMap's name has a hash of its content, so a changed setting starts a rollout.\n"
        + _dump("v1beta1", "Kustomization", resources=_BASE, configMapGenerator=[_config_map(_variables(base))])
    )
    files |= {f"components/{name}": text for name, text in additions.items() if name.startswith("console/")}
    for name in ("service-monitor.yaml", "prometheus-rule.yaml"):
        files[f"components/prometheus-operator/{name}"] = additions[f"monitoring/{name}"]
    for name, note in PATCHES.items():
        files[f"components/{name}/kustomization.yaml"] = f"# {note}\n" + _component(base, render(name))
    return files


def _component(base, changed):
    fields, patches = {}, []
    if variables := dict(sorted(_variables(changed).items() - _variables(base).items())):
        fields["configMapGenerator"] = [_config_map(variables, behavior="merge")]
    for name in _BASE:
        for before, after in zip(*(yaml.safe_load_all(each[name]) for each in (base, changed)), strict=True):
            if before["kind"] == "Deployment":
                old, new = (each["spec"]["template"]["spec"]["containers"][0] for each in (before, after))
                # Replacing these two would lose the user's own registry and variables.
                if (image := new.pop("image")) != old.pop("image"):
                    fields["images"] = [dict(zip(("name", "newTag"), image.split(":"), strict=True))]
                if "env" in new:
                    pod = {"spec": {"containers": [{"name": new["name"], "env": new.pop("env")}]}}
                    merged = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "sufficio"}}
                    patches.append({"patch": _yaml(merged | {"spec": {"template": pod}})})
            if operations := list(_json_patch(before, after)):
                target = {"kind": before["kind"], "name": before["metadata"]["name"]}
                patches.append({"target": target, "patch": _yaml(operations)})
    return _dump("v1alpha1", "Component", **fields, patches=patches)


def _json_patch(before, after, path=""):
    """The operations from one value to another. Lists are appended to where they can be, so that components combine."""
    if isinstance(before, dict) and before.keys() <= after.keys():
        for key, value in after.items():
            inner = f"{path}/{key.replace('/', '~1')}"
            yield from _json_patch(before[key], value, inner) if key in before else [_operation("add", inner, value)]
    elif isinstance(before, list) and after[: len(before)] == before:
        yield from (_operation("add", f"{path}/-", value) for value in after[len(before) :])
    elif isinstance(before, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from _json_patch(*pair, f"{path}/{index}")
    elif before != after:
        yield _operation("replace", path, after)


def _operation(name, path, value):
    return {"op": name, "path": path, "value": value}


def _variables(templates):
    return yaml.safe_load(templates["config-map.yaml"])["data"]


def _config_map(variables, **fields):
    return {"name": "sufficio", **fields, "literals": [f"{name}={value}" for name, value in variables.items()]}


def _dump(version, kind, **fields):
    return _yaml({"apiVersion": f"kustomize.config.k8s.io/{version}", "kind": kind, **fields})


class _BlockDumper(yaml.SafeDumper):
    def represent_scalar(self, tag, value, style=None):
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _yaml(value):
    return yaml.dump(value, Dumper=_BlockDumper, sort_keys=False, width=120)


if __name__ == "__main__":
    for path, text in generated_files(shutil.which("helm") or ROOT / ".tools/bin/helm").items():
        (ROOT / path).write_text(text)
