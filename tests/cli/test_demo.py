"""The demo, and the README's examples run against the bundle that it makes."""

import re
import shutil

from tests.support.images import PHOTOS, ROOT
from tests.support.servers import running_server


def test_demo_and_readme_examples(cli, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    result = cli("demo")
    assert result.status == 0, result.err
    assert re.search(r"coffee\.png +espresso +[\d.]+ +[\d.]+%", result.out)
    assert len(list((tmp_path / "sufficio-demo/overlays").glob("*.png"))) == 5
    assert re.search(r"Clean traffic: .* no alarm\nBlurred traffic: .* ALARM", result.out)
    assert re.search(r'sufficio_drift_alarm\{direction="larger",.*signal="mps_area".* 1\.0', result.out)
    assert "blurred-camera" in (tmp_path / "sufficio-demo/report.html").read_text()

    pages = "".join((ROOT / page).read_text() for page in ("README.md", "docs/api.md"))
    examples = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    assert len(examples) == 3
    with running_server("sufficio-demo/resnet18") as server:
        for example in examples:
            exec(example.replace("127.0.0.1:50051", server.address), {})
            assert "espresso" in capsys.readouterr().out


def test_demo_on_the_users_folder(cli, tmp_path):
    (tmp_path / "mine").mkdir()
    shutil.copy(PHOTOS / "camera.png", tmp_path / "mine/holiday.png")
    result = cli("demo", tmp_path / "mine", "-o", tmp_path / "out", "--quick")
    assert re.search(r"holiday\.png +tripod", result.out)
    assert [file.name for file in (tmp_path / "out/overlays").iterdir()] == ["holiday.png"]
