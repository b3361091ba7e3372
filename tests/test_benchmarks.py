"""The benchmarks run too long for the suite, but they import the service's internals, and so can go stale."""

import re
from importlib import import_module

import pytest

from tests.support.images import ROOT

# Packages that only one benchmark needs, and that it says how to install.
NOT_INSTALLED = ("pytorch_grad_cam", "rex_xai")
MODULES = [f"benchmarks.{file.parent.name}.{file.stem}" for file in sorted(ROOT.glob("benchmarks/*/[a-z]*.py"))]


@pytest.mark.parametrize("module", MODULES)
def test_it_imports(module):
    try:
        assert import_module(module).__doc__
    except ModuleNotFoundError as error:
        if error.name not in NOT_INSTALLED:
            raise
        pytest.skip(f"it needs {error.name}")


def test_the_docs_run_benchmarks_that_exist():
    pages = "".join(file.read_text() for file in (ROOT / "Makefile", *ROOT.glob("docs/*.md")))
    named = set(re.findall(r"-m (benchmarks[\w.]+)", pages))
    assert named
    assert named <= set(MODULES)
