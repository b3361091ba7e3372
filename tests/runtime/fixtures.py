"""Fixtures for the tests of backends, and of the command that builds engines."""

import pytest


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/sufficio/engines"


@pytest.fixture
def cuda(monkeypatch):
    pytest.importorskip("cuda.bindings.runtime")
    from tests.runtime.simulated_cuda import simulate_cuda

    return simulate_cuda(monkeypatch)


@pytest.fixture
def tensorrt(monkeypatch, cuda, cache):
    from tests.runtime.simulated_tensorrt import _simulate

    yield from _simulate(monkeypatch, cuda)
