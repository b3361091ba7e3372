"""A real kube-apiserver on loopback, with the namespace `audit` at the restricted Pod Security level."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager

import yaml

from tests.support.certificates import Authority
from tests.support.servers import free_port, program, started, wait_until


class Cluster:
    def __init__(self, folder):
        self._folder = folder

    def kubectl(self, *arguments, text=None):
        return self._run("kubectl", arguments, text)

    def helm(self, *arguments, values=None):
        done = self._run("helm", [*arguments, *(["--values=-"] if values else [])], yaml.safe_dump(values))
        assert (done.returncode, "Warning" in done.stderr) == (0, False), done.stderr
        return done.stdout

    def dry_run(self, text):
        flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-"]
        return self.kubectl("apply", *flags, text=text)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json").stdout)

    def _run(self, name, arguments, text):
        # None of the user's own variables, which could name a real cluster.
        variables = {"PATH": os.environ["PATH"], "HOME": self._folder, "KUBECONFIG": self._folder / "config"}
        return subprocess.run([program(name), *arguments], input=text, capture_output=True, text=True, env=variables)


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


@contextmanager
def running_cluster(folder):
    authority = Authority(folder, "cluster")
    authority.issue(folder / "crt", folder / "key")
    (folder / "tokens").write_text("secret,admin,1,system:masters\n")
    clients, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    etcd = f"""--data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients} --unsafe-no-fsync
        --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"""
    api = f"""--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
        --tls-cert-file=crt --tls-private-key-file=key --token-auth-file=tokens --endpoint-reconciler-type=none
        --service-account-key-file=crt --service-account-signing-key-file=key --service-account-issuer=https://localhost
        --service-cluster-ip-range=10.96.0.0/16 --cert-dir=. --disable-admission-plugins=ServiceAccount"""

    config = {
        "clusters": [
            {
                "name": "test",
                "cluster": {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(authority.file)},
            }
        ],
        "users": [{"name": "test", "user": {"token": "secret"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "audit"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(yaml.safe_dump(config))
    cluster = Cluster(folder)

    with ExitStack() as stack:
        for name, flags in (("etcd", etcd), ("kube-apiserver", api)):
            process = stack.enter_context(
                started([program(name), *flags.split()], cwd=folder, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
        wait_until(lambda: cluster.kubectl("get", "--raw=/readyz").returncode == 0)
        levels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "audit", "labels": levels}}
        documents = [namespace, *map(stand_in_definition, ("ServiceMonitor", "PrometheusRule"))]
        cluster.kubectl("apply", "--filename=-", text=yaml.safe_dump_all(documents)).check_returncode()
        cluster.kubectl("wait", "crd", "--all", "--for=condition=established").check_returncode()
        yield cluster
