"""What the chart renders, and that kustomize builds the same."""

import json
import os
import re
import subprocess

import pytest
import yaml

from charts.generate import generated_files
from sufficio.server.settings import ServerSettings, variable_of
from sufficio.urls import split_locations
from tests.k8s.chart import CHART, EVERYTHING, RefusedValuesError, by_name, render, selected_by
from tests.support.images import ROOT
from tests.support.servers import program

COMPONENTS = sorted(folder.name for folder in (ROOT / "k8s/components").iterdir())


def pod_of(resources, name="sufficio"):
    return resources["Deployment", name]["spec"]["template"]["spec"]


@pytest.fixture(scope="module")
def everything():
    return render(EVERYTHING)


def test_the_generated_files_are_current():
    stale = [path for path, text in generated_files(program("helm")).items() if (ROOT / path).read_text() != text]
    assert not stale, "run `make manifests`, after making any change of your own in the chart"


@pytest.mark.parametrize("components", [[], *([each] for each in COMPONENTS), COMPONENTS], ids="+".join)
def test_kustomize_builds_what_helm_renders(components, tmp_path):
    base, *others = (
        os.path.relpath(ROOT / "k8s" / each, tmp_path) for each in ["base", *(f"components/{c}" for c in components)]
    )
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump({"resources": [base], "components": others}))
    text = subprocess.check_output([program("kustomize"), "build", tmp_path], text=True)
    built = by_name(re.sub(r"name: sufficio-\w{10}\b", "name: sufficio", text))
    rendered = render({each.replace("-o", "O"): {"enabled": True} for each in components})
    del rendered["Deployment", "sufficio"]["spec"]["template"]["metadata"]["annotations"]
    for resource in (*built.values(), *rendered.values()):
        labels = resource["metadata"].get("labels", {})
        resource["metadata"]["labels"] = {
            key: labels.get(key) for key in ("app.kubernetes.io/component", "grafana_dashboard")
        }
    assert built == rendered


def test_helm_lint_passes():
    subprocess.run([program("helm"), "lint", "--strict", CHART], check=True)


def test_the_chart_has_the_packages_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert f'\nversion = "{chart["appVersion"]}"\n' in (ROOT / "pyproject.toml").read_text()


def test_no_release_shares_a_name_with_another_or_selects_its_pods():
    long = "a" * 52
    names = ["sufficio", "sufficio-console", "a", "a-sufficio", "a.b", "a-b", "1", f"{long}b", f"{long}c", "a" * 44]
    releases = [render(EVERYTHING, name) for name in names]
    together = {key: each for release in releases for key, each in release.items()}
    assert len(together) == sum(map(len, releases))
    assert all(re.fullmatch(r"[a-z][-a-z0-9]{0,62}", name) for _, name in together)
    for release in releases:
        for each in release.values():
            assert selected_by(together, each) == selected_by(release, each) != set()
    dashboards = [each["data"] for (_, name), each in together.items() if name.endswith("-dashboard")]
    assert len({json.loads(text)["uid"] for data in dashboards for text in data.values()}) == len(names)


def test_the_server_reads_each_setting_as_it_was_given(everything, monkeypatch):
    variables = everything["ConfigMap", "sufficio"]["data"]
    assert {name for name in variables if "SUFFICIO" in name} <= set(map(variable_of, ServerSettings.model_fields))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    settings = ServerSettings.of(shadow_token="logged")
    assert {flag: getattr(settings, flag.replace("-", "_")) for flag in EVERYTHING["settings"]} == EVERYTHING[
        "settings"
    ]
    assert pod_of(everything)["terminationGracePeriodSeconds"] >= 5 + settings.drain_seconds + 10


def test_each_path_in_a_variable_is_on_a_volume_and_the_cache_is_writable(everything):
    pod = pod_of(everything)
    mounts = {each["mountPath"]: each for each in pod["containers"][0]["volumeMounts"]}
    assert sorted(each["name"] for each in mounts.values()) == sorted(each["name"] for each in pod["volumes"])
    variables = everything["ConfigMap", "sufficio"]["data"]
    assert all(value.startswith(tuple(mounts)) for value in variables.values() if value.startswith("/"))
    assert not mounts[variables["XDG_CACHE_HOME"]].get("readOnly")


def test_the_console_demands_the_servers_tokens_and_the_alerts_link_to_it(everything):
    server, console = pod_of(everything), pod_of(everything, "sufficio-console")
    variables = {each["name"]: each.get("value") for each in console["containers"][0]["env"]}
    assert variables["SUFFICIO_TOKEN_FILE"] == everything["ConfigMap", "sufficio"]["data"]["SUFFICIO_TOKEN_FILE"]
    assert next(each for each in server["volumes"] if each["name"] == "tokens") in console["volumes"]
    first, *others = everything["PrometheusRule", "sufficio"]["spec"]["groups"]
    assert first["rules"][0]["labels"] == {"url": "https://console.example"}
    assert others == yaml.safe_load((ROOT / "k8s/monitoring/rules.yaml").read_text())["groups"][1:]


def test_a_misspelt_secret_stops_the_pod_and_does_not_leave_it_open(everything):
    assert '"optional": true' not in json.dumps(pod_of(everything))


def test_a_gpu_rollout_needs_no_spare_gpu_whatever_the_resources(everything):
    assert everything["Deployment", "sufficio"]["spec"]["strategy"]["rollingUpdate"] == {
        "maxSurge": 0,
        "maxUnavailable": 1,
    }
    assert pod_of(everything)["containers"][0]["resources"] == {
        "requests": {"cpu": "4", "memory": "4Gi"},
        "limits": {"cpu": 8, "memory": "16Gi", "nvidia.com/gpu": "1"},
    }


@pytest.mark.parametrize(
    ("given", "requests", "limits"),
    [
        ({"limits": {"memory": "4Gi"}}, ["2", "1Gi"], ["2", "4Gi"]),
        ({"limits": {"cpu": "500m", "memory": "1G"}}, ["500m", "1G"], ["500m", "1G"]),
        ({"requests": {"cpu": 2.5, "memory": "1500Mi"}}, [2.5, "1500Mi"], [2.5, "2Gi"]),
    ],
)
def test_resources_are_merged_over_the_defaults_and_no_request_passes_its_limit(given, requests, limits):
    resources = pod_of(render({"resources": given}))["containers"][0]["resources"]
    assert [[resources[part][name] for name in ("cpu", "memory")] for part in ("requests", "limits")] == [
        requests,
        limits,
    ]


def test_urls_from_a_secret_are_served_beside_the_rest_and_are_no_arguments(everything):
    container, signed = pod_of(everything)["containers"][0], ["https://me:a@b.example/c.zip", "https://d/e?se=10:30"]
    secret, bundles, _ = container["env"]
    assert (container["args"], secret["valueFrom"]) == (["serve"], {"secretKeyRef": {"name": "0", "key": "urls"}})
    expanded = bundles["value"].replace(f"$({secret['name']})", ":".join(signed))
    assert split_locations(expanded) == ["/models", *EVERYTHING["bundles"]["urls"], *signed, "/versions"]
    alone = render({"bundles": {"urlsSecret": "signed"}})
    assert "initContainers" not in pod_of(alone)
    assert {"ports": [{"port": 443}]} in alone["NetworkPolicy", "sufficio"]["spec"]["egress"]


def test_the_http_port_can_be_moved_or_turned_off(everything):
    assert (json.dumps(list(everything.values())).count("8100"), "8000" in str(pod_of(everything))) == (3, False)
    assert "http" not in json.dumps(list(render({"http": {"enabled": False}}).values())).lower()


def test_the_pull_policy_is_also_the_bundles_images_and_a_harmless_variable_passes():
    variables = {"HTTPS_PROXY": "http://proxy:3128/a@b", "PGPASSFILE": "/a", "AWS_WEB_IDENTITY_TOKEN_FILE": "/b"}
    pod = pod_of(render({"image": {"pullPolicy": "Never"}, "env": variables}))
    assert [each["imagePullPolicy"] for each in (*pod["initContainers"], *pod["containers"])] == ["Never"] * 2


@pytest.mark.parametrize(
    ("bundles", "paths", "copied", "ports"),
    [
        ({"image": "bundles:1"}, ["/models"], True, set()),
        ({"volume": {"persistentVolumeClaim": {"claimName": "models"}}}, ["/models"], False, set()),
        ({"urls": ["s3://bucket/models"]}, [], False, {443}),
        ({"urls": ["gs://bucket/a:1"], "image": "bundles:1"}, ["/models"], True, {443}),
        ({"urls": ["https://store.example:8443/parts"]}, [], False, {8443}),
        ({"urls": ["s3://bucket"], "s3Endpoint": "http://minio.storage:9000"}, [], False, {443, 9000}),
        ({"urls": ["s3://bucket"], "s3Endpoint": "http://minio.storage/"}, [], False, {443, 80}),
    ],
)
def test_each_source_of_bundles_is_served_and_can_be_reached(bundles, paths, copied, ports):
    resources = render({"bundles": bundles})
    pod = pod_of(resources)
    assert pod["containers"][0]["args"] == ["serve", *paths, *bundles.get("urls", [])]
    assert ("initContainers" in pod, "models" in [each["name"] for each in pod["volumes"]]) == (copied, bool(paths))
    rules = resources["NetworkPolicy", "sufficio"]["spec"]["egress"]
    assert {each["port"] for rule in rules for each in rule.get("ports", [])} == {53, 5432, 6432, 4317} | ports


def test_only_a_service_account_opens_the_way_to_a_clouds_identity_agent(everything):
    assert "ipBlock" in json.dumps(everything["NetworkPolicy", "sufficio"]["spec"]["egress"])
    keys_only = render({"bundles": EVERYTHING["bundles"]})
    assert "ipBlock" not in json.dumps(keys_only["NetworkPolicy", "sufficio"])


def test_the_autoscaler_and_the_policies_can_be_left_out():
    off = {"enabled": False}
    resources = render({"autoscaling": off, "networkPolicy": off, "replicas": 0, "console": {"enabled": True}})
    assert {kind for kind, _ in resources} == {"ConfigMap", "Deployment", "Service", "PodDisruptionBudget"}
    assert resources["Deployment", "sufficio"]["spec"]["replicas"] == 0


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("shadows: {enabled: true}", "shadows"),
        ("tls: {enable: true}", "enable"),
        ("networkPolicy: {enabled: }", "enabled"),
        ("gpu: {enabled: 'false'}", "boolean"),
        ("settings: {max-queues: 1}", "max-queues"),
        ("settings: {sample-rate: 2}", "sample-rate"),
        ("settings: {search-mode: later}", "background"),
        ("settings: {token: sesame}", "token"),
        ("settings: {log: 'postgresql://user:password@host/log'}", "Secret"),
        ("settings: {backend: cuda}", "gpu.enabled=true"),
        ("env: {SUFFICIO_TOKEN: sesame}", "env.SUFFICIO_TOKEN"),
        ("env: {XDG_CACHE_HOME: /cache}", "env.XDG_CACHE_HOME"),
        ("image: {repository: 'sufficio:cpu'}", "repository"),
        ("bundles: {urls: ['ftp://store/parts']}", "urls"),
        ("bundles: {urls: ['https://user:password@store/parts']}", "bundles.urlsSecret"),
        ("bundles: {urls: ['https://store/a.zip?sig=sesame']}", "bundles.urlsSecret"),
        ("env: {SUFFICIO_BUNDLES: 's3://bucket'}", "bundles.urls"),
        ("env: {AWS_SESSION_TOKEN: sesame}", "env.AWS_SESSION_TOKEN"),
        ("env: {PGPASSWORD: sesame}", "env.PGPASSWORD"),
        ("env: {HTTPS_PROXY: 'http://user:sesame@proxy:3128'}", "env.HTTPS_PROXY has a credential"),
        ("http: {port: 9464}", "http.port"),
        ("bundles: {image: 'bundles:1', volume: {emptyDir: {}}}", "give one"),
        ("bundles: {credentialsSecret: keys}", "bundles.urls"),
        ("tls: {mutual: true}", "tls.enabled=true"),
        ("autoscaling: {minReplicas: 11}", "maxReplicas"),
        ("resources: {limits: {memory: 2GB}}", "memory"),
    ],
)
def test_wrong_values_are_refused_by_name(values, message):
    with pytest.raises(RefusedValuesError, match=message):
        render(yaml.safe_load(values))


def test_the_schema_and_the_default_values_have_the_same_keys():
    def compare(schema, values):
        assert (schema["additionalProperties"], schema["properties"].keys() - {"global"}) == (False, values.keys())
        for key, inner in schema["properties"].items():
            if "properties" in inner and key != "settings":
                compare(inner, values[key])

    compare(json.loads((CHART / "values.schema.json").read_text()), yaml.safe_load((CHART / "values.yaml").read_text()))
