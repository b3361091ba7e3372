"""The copies of bundles that worker processes load."""

import os
import shutil
import tempfile
from contextlib import closing

import pytest

from sufficio.bundle.reading import open_bundle
from sufficio.engine.processes.bundle_copies import BundleCopies


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_a_new_server_removes_only_what_a_killed_one_has_left(colours, temporary):
    bundle = open_bundle(colours)
    with closing(BundleCopies()) as running:
        killed, starting = BundleCopies(), BundleCopies()
        copy = running.add(0, bundle)
        killed.add(0, bundle)
        os.close(killed._lock)
        os.close(starting._lock)
        of_another_host = shutil.copytree(killed.root, temporary / f"{killed.root.name}-abcdefgh")
        with closing(BundleCopies()) as new:
            assert set(temporary.iterdir()) == {running.root, starting.root, of_another_host, new.root}
        assert open_bundle(copy).version == bundle.version


def test_files_kept_beside_a_bundle_are_not_copied(colours, tmp_path, temporary):
    folder = shutil.copytree(colours, tmp_path / "colours")
    (folder / "training-set.tar").write_bytes(b"large")
    with closing(BundleCopies()) as copies:
        copy = copies.add(0, open_bundle(folder))
        assert not (copy / "training-set.tar").exists()
        assert open_bundle(copy).version == open_bundle(folder).version
