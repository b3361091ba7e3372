"""The manifests, against a real kube-apiserver and a real server. No kubelet runs, so no pod does."""

import re
import shutil
import subprocess
from contextlib import ExitStack

import grpc
import pytest
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

from sufficio.server.settings import ServerSettings, variable_of
from sufficio_client import Client
from tests.support.certificates import Authority
from tests.support.images import ROOT, patch_image
from tests.support.logs import rows_of
from tests.support.servers import free_port, program, running_server, started, wait_until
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


def stand_in_definition(kind):
    """The Operator's own definitions are not at hand, so these accept any spec."""
    plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    spec = {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [version],
    }
    metadata = {"name": f"{plural}.monitoring.coreos.com"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": spec,
    }


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder, authority = (made := tmp_path_factory.mktemp("cluster")), Authority(made, "cluster")
    authority.issue(folder / "crt", folder / "key")
    (folder / "tokens").write_text("secret,admin,1,system:masters\n")
    (folder / "config").touch()
    clients, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    etcd = f"""--data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients} --unsafe-no-fsync
        --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"""
    api = f"""--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
        --tls-cert-file=crt --tls-private-key-file=key --token-auth-file=tokens --endpoint-reconciler-type=none
        --service-account-key-file=crt --service-account-signing-key-file=key --service-account-issuer=https://localhost
        --service-cluster-ip-range=10.96.0.0/16 --cert-dir=. --disable-admission-plugins=ServiceAccount"""

    def run(*arguments, text=None):
        command = [program("kubectl"), f"--server=https://127.0.0.1:{port}", "--token=secret", "--kubeconfig=config"]
        command += [f"--certificate-authority={authority.file}", "--cache-dir=cache", "--namespace=audit", *arguments]
        return subprocess.run(command, input=text, capture_output=True, text=True, cwd=folder)

    with ExitStack() as stack:
        for name, flags in (("etcd", etcd), ("kube-apiserver", api)):
            process = stack.enter_context(
                started([program(name), *flags.split()], cwd=folder, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
        wait_until(lambda: run("get", "--raw=/readyz").returncode == 0)
        levels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "audit", "labels": levels}}
        documents = [namespace, *map(stand_in_definition, ("ServiceMonitor", "PrometheusRule"))]
        run("apply", "--filename=-", text=yaml.safe_dump_all(documents)).check_returncode()
        run("wait", "crd", "--all", "--for=condition=established").check_returncode()
        yield lambda text: run(
            "apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-", text=text
        )


@pytest.mark.parametrize("target", TARGETS)
def test_the_api_server_accepts_them_under_the_restricted_level(kubectl, target):
    workloads = [each for each in yaml.safe_load_all(build(target)) if each["kind"] in ("Deployment", "Job")]
    specs = {each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in workloads}
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": specs[name]} for name in specs]
    result = kubectl(f"{build(target)}---\n{yaml.safe_dump_all(pods)}")
    assert result.returncode == 0, result.stderr
    containers = [each for spec in specs.values() for each in spec["containers"]]
    assert {each["securityContext"]["readOnlyRootFilesystem"] for each in containers} == {True}


def test_that_check_can_fail(kubectl):
    assert "PodSecurity" in kubectl(build("base").replace("runAsNonRoot: true", "runAsNonRoot: false")).stderr
    assert "unknown field" in kubectl(build("base").replace("startupProbe", "startProbe")).stderr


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
