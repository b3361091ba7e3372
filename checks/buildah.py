"""Builds and runs images with buildah, on a Debian base made here, so that nothing is pulled from a registry."""

import ast
import json
import os
import shutil
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support.images import ROOT
from tests.support.servers import running_server

BASE = "localhost/sufficio-base"

_ROOT_FILESYSTEM = ROOT / ".tools/debian"
_PIP_OPTIONS = ("index-url", "trusted-host", "proxy", "default-timeout")


class Buildah:
    """A store of images in a folder of its own. It needs no daemon, and containers share the host's network."""

    def __init__(self, folder):
        assert os.geteuid() == 0, "debootstrap needs root"
        for name in ("buildah", "debootstrap"):
            assert shutil.which(name), f"{name} is missing; install Debian's package of that name"
        settings = folder / "storage.conf"
        settings.write_text(f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/graph"\nrunroot = "{folder}/run"\n')
        self.variables = {"CONTAINERS_STORAGE_CONF": str(settings), "BUILDAH_ISOLATION": "chroot"}
        self._make_base()

    def __call__(self, *arguments):
        command = ["buildah", *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | self.variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def configuration(self, image):
        return json.loads(self("inspect", "--type=image", image))["OCIv1"]["config"]

    def launcher(self, container, variables=None, volumes=None):
        """The start of a command line that runs in the container, as its image's user."""
        flags = [f"--env={name}={value}" for name, value in (variables or {}).items()]
        flags += [f"--volume={outside}:{inside}:ro" for inside, outside in (volumes or {}).items()]
        return ["env", *map("=".join, self.variables.items()), "buildah", "run", *flags, container, "--"]

    @contextmanager
    def serving(self, container, command, variables=None, volumes=None):
        """A server in the container, which must end cleanly on SIGTERM."""
        with running_server(*command, launcher=self.launcher(container, variables, volumes)) as server:
            children = psutil.Process(server.process.pid).children(recursive=True)
            main = next(each for each in children if "buildah" not in each.cmdline()[0])
            try:
                yield server
            finally:
                # Not to buildah, which would kill this one process and leave its workers running.
                main.terminate()
                status = server.process.wait(60)
            assert status == 0

    def _make_base(self):
        """Stands in for python:3.11-slim. It takes this machine's certificates, and its settings for apt and pip."""
        container = self("from", "scratch")
        self("add", container, _debootstrap(), "/")
        self("add", container, "/etc/apt/apt.conf.d", "/etc/apt/apt.conf.d")
        self("add", container, Path(ssl.get_default_verify_paths().cafile).resolve(), "/etc/ssl/host.pem")
        variables = dict.fromkeys(("PIP_CERT", "SSL_CERT_FILE"), "/etc/ssl/host.pem") | _index_variables()
        variables |= {"PATH": "/usr/local/bin:/usr/bin:/usr/sbin", "PIP_BREAK_SYSTEM_PACKAGES": "1"}
        self("config", *(f"--env={name}={value}" for name, value in variables.items()), container)
        self("commit", "--rm", container, BASE)


def _debootstrap():
    if not _ROOT_FILESYSTEM.exists():
        query = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Codename: bookworm", "Origin: Debian"]
        mirror = subprocess.check_output(query, text=True).split()[:1]
        unfinished = _ROOT_FILESYSTEM.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        packages = "--include=python3-venv,python3-pip,ca-certificates"
        subprocess.run(["debootstrap", "--variant=minbase", packages, "bookworm", unfinished, *mirror], check=True)
        unfinished.rename(_ROOT_FILESYSTEM)
    return _ROOT_FILESYSTEM


def _index_variables():
    """How pip reaches its index here, as variables for pip and for uv, which BentoML installs with."""
    variables = {}
    lines = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True).splitlines()
    # The environment's settings come first in that list, and win.
    for line in reversed(lines):
        key, _, value = line.partition("=")
        if (option := key.rpartition(".")[2]) in _PIP_OPTIONS:
            variables[f"PIP_{option.upper().replace('-', '_')}"] = ast.literal_eval(value)
    if "PIP_INDEX_URL" in variables:
        variables["UV_DEFAULT_INDEX"] = variables["PIP_INDEX_URL"]
    return variables
