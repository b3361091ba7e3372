"""The manifests and the chart, against a real kube-apiserver and a real server. No kubelet runs, so no pod does."""

import re
import shutil
import ssl
import subprocess

import grpc
import pytest
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

from sufficio.server.settings import ServerSettings, variable_of
from sufficio_client import Client
from tests.k8s.chart import CHART, EVERYTHING, EXAMPLES, render, template
from tests.k8s.cluster import running_cluster
from tests.support.certificates import Authority
from tests.support.images import ROOT, encode, patch_image
from tests.support.logs import rows_of
from tests.support.servers import fetch, program, running_server
from tests.support.traffic import write_dataset

OVERLAYS = [f"overlays/{folder.name}" for folder in sorted((ROOT / "k8s/overlays").iterdir())]
TARGETS = ["base", *OVERLAYS, "audit-job"]


def build(target):
    return subprocess.check_output([program("kustomize"), "build", ROOT / "k8s" / target], text=True)


def resource(target, *kinds, named="sufficio"):
    documents = yaml.safe_load_all(build(target))
    return next(
        each
        for each in documents
        if each["kind"] in kinds and re.fullmatch(rf"{named}(-\w{{10}}|-audit)?", each["metadata"]["name"])
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


def assert_accepted(cluster, text):
    workloads = [each for each in yaml.safe_load_all(text) if each["kind"] in ("Deployment", "Job")]
    specs = {each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in workloads}
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": specs[name]} for name in specs]
    result = cluster.dry_run(f"{text}---\n{yaml.safe_dump_all(pods)}")
    assert result.returncode == 0, result.stderr
    containers = [each for spec in specs.values() for each in spec["containers"]]
    assert {each["securityContext"]["readOnlyRootFilesystem"] for each in containers} == {True}


@pytest.mark.parametrize("target", TARGETS)
def test_the_api_server_accepts_them_under_the_restricted_level(cluster, target):
    assert_accepted(cluster, build(target))


@pytest.mark.parametrize("values", EXAMPLES)
def test_the_api_server_accepts_the_charts_documented_examples(cluster, values):
    assert_accepted(cluster, template(values))


def test_helm_installs_upgrades_and_rolls_back_two_releases_in_one_namespace(cluster):
    def owned_by(release):
        kinds = "deploy,svc,cm,sa,hpa,pdb,netpol,servicemonitors,prometheusrules"
        found = cluster.get(kinds, f"--selector=app.kubernetes.io/instance={release}")["items"]
        return {(each["kind"], each["metadata"]["name"]): each for each in found}

    def pod():
        return cluster.get("deployment", "line-sufficio")["spec"]["template"]

    awkward = "2.line-" + "x" * 46
    cluster.helm("install", awkward, CHART, values=EVERYTHING)
    other = owned_by(awkward)
    assert other.keys() == render(EVERYTHING, awkward).keys()
    cluster.helm("install", "line", CHART)
    first = pod()
    cluster.helm("upgrade", "line", CHART, "--set=settings.max-queue=64")
    assert pod()["spec"] == first["spec"]
    assert pod()["metadata"] != first["metadata"], "a changed setting must start a rollout"
    cluster.helm("upgrade", "line", CHART, values=EVERYTHING)
    assert len(owned_by("line")) == len(other)
    cluster.helm("rollback", "line", "1")
    assert (pod(), owned_by("line").keys()) == (first, render({}, "line").keys())
    cluster.helm("uninstall", "line")
    assert (owned_by("line"), owned_by(awkward)) == ({}, other)
    cluster.helm("uninstall", awkward)


def test_helm_takes_over_what_kustomize_made(cluster):
    cluster.kubectl("apply", "--filename=-", text=build("base")).check_returncode()
    before = cluster.get("deployment", "sufficio")["metadata"]["uid"]
    cluster.helm("install", "sufficio", CHART, "--take-ownership", "--force-conflicts")
    assert cluster.get("deployment", "sufficio")["metadata"]["uid"] == before
    cluster.helm("uninstall", "sufficio")


def test_that_check_can_fail(cluster):
    assert "PodSecurity" in cluster.dry_run(build("base").replace("runAsNonRoot: true", "runAsNonRoot: false")).stderr
    assert "unknown field" in cluster.dry_run(build("base").replace("startupProbe", "startProbe")).stderr


@pytest.mark.parametrize("target", ["base", *OVERLAYS])
def test_every_variable_is_a_setting_and_every_port_is_declared(target):
    variables, pod = resource(target, "ConfigMap")["data"], resource(target, "Deployment")["spec"]["template"]["spec"]
    assert {name for name in variables if name.startswith("SUFFICIO_")} <= set(
        map(variable_of, ServerSettings.model_fields)
    )
    listening = {int(value.split(":")[1]) for value in variables.values() if value.startswith("0.0.0.0:")}
    assert listening == {port["containerPort"] for port in pod["containers"][0]["ports"]}


def relocated(container, root):
    """A function that moves the container's mounts under `root`."""
    mounts = [mount["mountPath"] for mount in container["volumeMounts"]]
    for mount in mounts:
        (root / mount[1:]).mkdir(parents=True, exist_ok=True)
    return lambda text: re.sub(rf"(^|=)(?=({'|'.join(mounts)})(/|$))", rf"\g<1>{root}", text)


@pytest.mark.parametrize("target", ["base", "overlays/tls", "overlays/shadow", "overlays/versions"])
def test_the_server_starts_with_the_deployments_own_arguments_and_variables(target, calibrated, tmp_path):
    pod = resource(target, "Deployment")["spec"]["template"]["spec"]
    container, options = pod["containers"][0], {}
    move, variables = relocated(container, tmp_path), resource(target, "ConfigMap")["data"]
    shutil.copytree(calibrated, tmp_path / "bundles/colours")
    subprocess.run([re.sub("^/", f"{tmp_path}/", word) for word in pod["initContainers"][0]["command"]], check=True)
    if "versions" in target:
        (tmp_path / "versions/parts.versions.toml").write_text('format_version = 1\nlive = "colours"\n')
    if "tls" in target:
        authority = Authority(tmp_path, "issuer")
        authority.issue(tmp_path / "etc/sufficio/tls/tls.crt", tmp_path / "etc/sufficio/tls/tls.key")
        options = {"ca_file": authority.file}
    assert {variables["SUFFICIO_HEALTH"]} == {
        f"0.0.0.0:{container[f'{k}Probe']['grpc']['port']}" for k in ("startup", "readiness", "liveness")
    }
    variables = {name: re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", move(value)) for name, value in variables.items()}
    assert container["args"][0] == "serve"
    with running_server(*map(move, container["args"][1:]), environment=variables) as server:
        with grpc.insecure_channel(server.ports["health"]) as channel:
            assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
        with Client(server.address, **options) as client:
            assert client.audit(patch_image()).mps.HasField("percentile")
    (row,) = rows_of(tmp_path / "var/lib/sufficio/log.db")
    assert row.model == ("parts" if "versions" in target else "colours")


def test_the_server_starts_as_the_chart_sets_it_up_and_the_shadow_token_opens_no_other_port(colours, tmp_path):
    values = {
        "bundles": {"volume": {"persistentVolumeClaim": {"claimName": "models"}}},
        "settings": {"log-max-audits": 10**7, "sample-rate": 0.5},
        "tokensSecret": "tokens",
        "tls": {"enabled": True, "mutual": True},
        "shadow": {"enabled": True},
    }
    resources = render(values)
    (container,) = resources["Deployment", "sufficio"]["spec"]["template"]["spec"]["containers"]
    move, secrets = relocated(container, tmp_path), tmp_path / "etc/sufficio"
    shutil.copytree(colours, tmp_path / "models/colours")
    authority = Authority(secrets / "tls", "ca")
    shutil.copyfile(authority.file, secrets / "tls/ca.crt")
    pair = authority.issue(secrets / "tls/tls.crt", secrets / "tls/tls.key")
    (secrets / "tokens/tokens").write_text("sesame\n")
    variables = resources["ConfigMap", "sufficio"]["data"] | {each["name"]: "logged" for each in container["env"]}
    variables = {name: re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", move(value)) for name, value in variables.items()}
    context = ssl.create_default_context(cafile=authority.file)
    context.load_cert_chain(*pair.values())
    with running_server(*map(move, container["args"][1:]), environment=variables) as server:

        def status(port, path, token):
            url = f"https://{server.ports[port].rpartition('//')[2].rstrip('/')}{path}"
            return fetch(url, encode(patch_image()), {"Authorization": f"Bearer {token}"}, context=context)[0]

        assert [status("HTTP", "/v1/audit", token) for token in ("sesame", "logged")] == [200, 401]
        # 400, since a bare image is no CloudEvent.
        assert [status("shadow", "/", token) for token in ("logged", "wrong")] == [400, 401]


def test_the_jobs_own_arguments_audit_every_image_once(cli, colours, tmp_path):
    job = resource("audit-job", "Job")["spec"]
    container = job["template"]["spec"]["containers"][0]
    move = relocated(container, tmp_path)
    shutil.copytree(colours, tmp_path / "data/bundle")
    write_dataset(tmp_path / "data/dataset", 19)
    for index in range(job["completions"]):
        assert (
            cli(*(move(word).replace("$(JOB_COMPLETION_INDEX)", str(index)) for word in container["args"])).status == 0
        )
    lines = [line for file in (tmp_path / "data/results").iterdir() for line in file.read_text().splitlines()]
    assert len(lines) == len(set(lines)) == 19
