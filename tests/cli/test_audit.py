import json

import numpy as np
import pytest
from PIL import Image

from sufficio.bundle.reading import open_bundle
from tests.support.images import BLUE, RED, encode, patch_image
from tests.support.models import colour_model


@pytest.fixture
def photos(tmp_path):
    files = {"a.png": RED, "b/A.jpg": BLUE, "b/a-2.png": None}
    for name, colour in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(encode(patch_image(colour)))
    return tmp_path / "in"


@pytest.fixture(params=["local", "server"])
def audit(request, cli, colours, server):
    target = [colours] if request.param == "local" else ["--server", server.address, "--model", "colours"]
    return lambda *arguments: cli("audit", *target, *arguments)


def lines(result):
    return [json.loads(line) for line in result.out.splitlines()]


def test_json_has_the_contracts_fields_and_prints_zeros(audit, photos, colours):
    result = audit(photos, "--json")
    red, blue, nothing = lines(result)
    assert (result.status, red["file"], blue["prediction"]["label"]) == (0, str(photos / "a.png"), "blue")
    assert red["model"].keys() == {"name", "version", "search_id"}
    assert red["model"]["version"] == open_bundle(colours).version
    assert (red["mps"]["status"], red["regions"][2]["name"]) == ("MPS_STATUS_FOUND", "top_right")
    assert (nothing["prediction"]["index"], nothing["mps"]["area"], nothing["mps"]["passes"]) == (0, 0, 0)
    assert (nothing["regions"][0]["ior"], nothing["band"]["flagged"]) == (0, False)
    assert "3/3" in result.err
    assert all("area" not in line["mps"] for line in lines(audit(photos, "--json", "--budget", 0)))


def test_a_failure_is_a_line_and_the_others_go_on(audit, photos):
    (photos / "empty.jpg").touch()
    arguments = (photos / "empty.jpg", photos / "a.png", photos / "missing.png", photos / "a.png")
    result = audit(*arguments, "--json")
    assert result.status == 1
    assert [line["file"] for line in lines(result)] == list(map(str, arguments))
    assert [line.keys() == {"file", "error"} for line in lines(result)] == [True, False, True, False]
    table = audit(*arguments)
    assert (table.status, "empty.jpg: the image is empty" in table.err, table.out.count("failed")) == (1, True, 2)


def test_masks_and_overlays_get_names_of_their_own(audit, photos, tmp_path):
    answers = lines(audit(photos, "--json", "--masks", tmp_path / "m", "--overlays", tmp_path / "o"))
    for answer, name in zip(answers, ("a.png", "A-3.png", "a-2.png"), strict=True):
        assert (answer["mask_file"], answer["overlay_file"]) == (str(tmp_path / "m" / name), str(tmp_path / "o" / name))
        mask = np.asarray(Image.open(answer["mask_file"]))
        assert (mask.shape, np.mean(mask > 0)) == ((48, 48), answer["mps"]["area"])
    middle_panel = np.asarray(Image.open(answers[0]["overlay_file"]))[:, 360:696]
    assert (middle_panel == RED).all(axis=2).sum() / 336**2 == pytest.approx(answers[0]["mps"]["area"], rel=0.5)


def test_an_input_is_never_written_over(audit, photos):
    before = (photos / "a.png").read_bytes()
    assert audit(photos / "a.png", "--masks", photos).status == 0
    assert (photos / "a.png").read_bytes() == before
    assert (photos / "a-2.png").exists()


def test_only_our_own_pictures_are_written_over(audit, photos, tmp_path):
    (tmp_path / "a.png").write_bytes(theirs := encode(np.eye(48, dtype=np.uint8)))
    for _ in range(2):
        assert audit(photos / "a.png", "--masks", tmp_path).status == 0
    assert (tmp_path / "a.png").read_bytes() == theirs
    assert sorted(file.name for file in tmp_path.glob("*.png")) == ["a-2.png", "a.png"]


def test_region_masks_from_a_folder_or_a_table(audit, photos, tmp_path):
    (tmp_path / "a.png").write_bytes(encode(np.eye(48, dtype=np.uint8)))
    (tmp_path / "names.txt").write_text("off\non\n")
    (tmp_path / "labels.csv").write_text("file,mask\nin/a.png,a.png\n")
    for arguments in ([photos / "a.png", "--region-masks", tmp_path], [tmp_path / "labels.csv"], [tmp_path]):
        (answer,) = lines(audit(*arguments, "--region-names", tmp_path / "names.txt", "--json"))
        assert [region["name"] for region in answer["regions"]] == ["off", "on"]


def test_users_text_stays_text(cli, make_bundle, tmp_path):
    bundle = make_bundle(colour_model(), labels=("a", "[/bold]\x1b[2J", "c"))
    (tmp_path / "[red]:cat:.png").write_bytes(encode(patch_image()))
    result = cli("audit", bundle, tmp_path, "--overlays", tmp_path / "o")
    assert all(text in result.out for text in ("[red]:cat:.png", "[/bold]\\x1b[2J"))


def test_wrong_calls_name_the_fix(cli, colours, server, photos, tmp_path):
    (tmp_path / "empty").mkdir()
    for arguments, message in (
        ([photos], "give a bundle and then images"),
        ([photos, photos], "sufficio export"),
        ([colours, tmp_path / "empty"], "no images"),
        (["--server", server.address, photos], "--model: black-box, colours"),
        (["--server", server.metrics_url.split("/")[2], photos], "gRPC port"),
        ([colours, photos, "--masks", tmp_path / "x", "--overlays", tmp_path / "x"], "each its own"),
    ):
        result = cli("audit", *arguments)
        assert (result.status, message in result.err) == (1, True), result.err
