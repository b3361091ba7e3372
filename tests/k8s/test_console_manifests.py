"""The console's manifests beside every other component, set up as docs/kubernetes.md says."""

import os
import re
import subprocess

import pytest
import yaml

from tests.k8s.chart import selected_by
from tests.support.images import ROOT
from tests.support.servers import program

CONSOLE = "sufficio-console"


@pytest.fixture(scope="module")
def resources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.DOTALL)
    kustomization = yaml.safe_load(next(block for block in blocks if "PrometheusRule" in block)) | {
        "resources": [os.path.relpath(ROOT / "k8s/base", folder)],
        "components": [os.path.relpath(each, folder) for each in sorted((ROOT / "k8s/components").iterdir())],
    }
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    built = subprocess.check_output([program("kustomize"), "build", folder], text=True)
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(built)}


def test_nothing_selects_both_the_server_and_the_console(resources):
    selected = {key: names for key, each in resources.items() if (names := selected_by(resources, each)) is not None}
    assert selected.pop(("ServiceMonitor", "sufficio")) == {"sufficio-headless"}
    assert {kind for kind, name in selected if name == CONSOLE} == {"Deployment", "Service", "NetworkPolicy"}
    assert selected == {(kind, name): {CONSOLE if name == CONSOLE else "sufficio"} for kind, name in selected}


def test_the_console_is_hardened_as_the_server_is_and_no_other_component_changes_it(resources):
    server, console = (resources["Deployment", name]["spec"]["template"]["spec"] for name in ("sufficio", CONSOLE))
    for key in ("securityContext", "automountServiceAccountToken", "enableServiceLinks"):
        assert console[key] == server[key]
    (container,) = console["containers"]
    assert container["securityContext"] == server["containers"][0]["securityContext"]
    address = next(each["value"] for each in container["env"] if each["name"] == "SUFFICIO_CONSOLE_HTTP")
    assert ([address], container["args"]) == (
        [f"0.0.0.0:{p['containerPort']}" for p in container["ports"]],
        ["console"],
    )


def test_the_documented_patch_changes_the_consoles_address_and_no_other_rule(resources):
    first, *others = resources["PrometheusRule", "sufficio"]["spec"]["groups"]
    assert first["rules"][0]["labels"] == {"url": "https://sufficio.example.com"}
    assert others == yaml.safe_load((ROOT / "k8s/monitoring/rules.yaml").read_text())["groups"][1:]
