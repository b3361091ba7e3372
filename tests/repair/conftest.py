import json
from pathlib import Path

import pytest

from tests.support.biased import CLASSES, tinted_model, write_biased, write_rows


@pytest.fixture(scope="session")
def leaning(make_bundle):
    return make_bundle(tinted_model(), "leaning", labels=CLASSES)


@pytest.fixture(scope="session")
def rows(tmp_path_factory):
    return write_biased(tmp_path_factory.mktemp("data") / "biased")


@pytest.fixture
def repair(cli, leaning, rows, tmp_path, monkeypatch):
    """Repairs into `new`, in a folder of its own. A run that writes a report gets its `figures`."""
    monkeypatch.chdir(tmp_path)

    def run(method, *options, bundle=leaning, data=rows, output="new", calibrate=False):
        dataset = data if isinstance(data, Path) else write_rows(tmp_path / "data.csv", data)
        figures = tmp_path / "sufficio-repair.json"
        figures.unlink(missing_ok=True)
        without_models = ["--embedder", "none", "--generator", "none"] if method == "sage" else []
        fixed = ["--threads", 1, *without_models, *([] if calibrate else ["--no-calibrate"])]
        done = cli("repair", method, bundle, dataset, "-o", output, *fixed, *options)
        done.figures = json.loads(figures.read_text()) if figures.exists() else None
        return done

    return run
