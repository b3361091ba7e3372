import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import sufficio
from sufficio import Auditor, BundleError
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.references import references_for
from sufficio.calibration.evaluation import auroc, evaluate
from sufficio.calibration.examples import Example
from sufficio.calibration.risk_fit import fit_risks
from sufficio_client import Client
from tests.support.images import encode
from tests.support.in_process import served
from tests.support.logs import rows_of
from tests.support.servers import running_server, wait_until
from tests.support.traffic import made_up, reference_of, scene, scenes, write_dataset


@pytest.fixture
def bundle(colours, tmp_path):
    return shutil.copytree(colours, tmp_path / "colours")


@pytest.fixture(scope="module")
def small(tmp_path_factory, auditor):
    return write_dataset(tmp_path_factory.mktemp("data") / "small", 60, auditor)


def stored(bundle):
    (only,) = references_for(open_bundle(bundle)).values()
    return replace(only.reference, created=None, origin="")


def test_with_labels_it_prints_held_out_figures_with_intervals(cli, bundle, dataset, calibrated):
    result = cli("calibrate", bundle, dataset, "--threads", 1)
    for title in (
        "AUROC of the area",
        "AUROC of the margin",
        "AUROC of the error risk",
        "captured by the band",
        "Enrichment",
    ):
        assert " to " in next(line for line in result.out.splitlines() if title in line)
    assert "2,000 are recommended" in result.out
    assert stored(bundle) == stored(calibrated)
    assert stored(bundle).areas.right_answers.size < stored(bundle).areas.final.size == 300
    assert [file.name for file in (bundle / "references").iterdir()] == ["default2-b20-w1-zero-fp32.json"]


def test_without_labels_there_is_a_percentile_and_no_risk(cli, bundle, tmp_path):
    folder = write_dataset(tmp_path / "plain", 40)
    (folder / "broken.jpg").write_bytes(b"junk")
    shutil.copy(folder / "0.png", folder / "copy.png")
    result = cli("calibrate", bundle, folder, "--json", "--band-share", 0.25)
    figures, audit = json.loads(result.out), Auditor.load(bundle).audit(scene(999)[0])
    assert (figures["images"], figures["band_rate"], figures["held_out"]) == (40, 0.25, None)
    assert ("broken.jpg" in result.err, audit.mps.percentile is None, audit.error_risk) == (True, False, None)


def test_a_label_file_from_a_spreadsheet_gives_the_same_reference(cli, bundle, small, tmp_path):
    cli("calibrate", bundle, small)
    clean, messy = stored(bundle), shutil.copytree(small, tmp_path / "Set/Images").parent / "labels.csv"
    rows = [line.split(",") for line in (small / "labels.csv").read_text().splitlines()[1:]]
    lines = ["Checked in May;", "", "File;LABEL", *(f"images\\{file};{label.title()}\r\n;" for file, label in rows)]
    messy.write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert cli("calibrate", bundle, messy).status == 0
    assert stored(bundle) == clean
    assert clean.risks is not None


def test_it_resumes_after_a_kill(cli, bundle, dataset, calibrated):
    progress = bundle / "references/.default2-b20-w1-zero-fp32.progress"
    with subprocess.Popen(
        [sys.executable, "-m", "sufficio", "calibrate", bundle, dataset, "--threads", "1"]
    ) as process:
        wait_until(lambda: progress.stat().st_size > 30_000)
        process.kill()
    assert Auditor.load(bundle).audit(scene(1)[0]).mps.percentile is None
    assert "Resumed" in cli("calibrate", bundle, dataset, "--threads", 1).err
    assert stored(bundle) == stored(calibrated)


def test_a_server_calibrates_with_its_own_search_and_then_uses_the_reference(cli, bundle, small, black_box):
    cli("calibrate", bundle, small, "--budget", 9)
    local = stored(bundle)
    shutil.rmtree(bundle / "references")
    arguments = "--budget", 9, "--search-mode", "background", "--sample-rate", 0.1, "--reload-seconds", 0.1
    with running_server(bundle, *arguments) as server:
        assert cli("calibrate", bundle, small, "--server", server.address).status == 0
        assert server.metric("sufficio_monitored_searches_total") == 0
        wait_until(lambda: server.metric("sufficio_reference_images") == 60)
        assert "serve this bundle" in cli("calibrate", black_box, small, "--server", server.address).err
    assert (stored(bundle).search_id, stored(bundle).areas) == (local.search_id, local.areas)


def test_a_new_baseline_from_the_log_clears_the_alarm_and_keeps_the_risk(cli, calibrated, log, tmp_path):
    bundle = shutil.copytree(calibrated, tmp_path / "colours")
    with running_server(bundle, "--log", log, "--reload-seconds", 0.1) as server, Client(server.address) as client:

        def alarm_after(images, source):
            for image in images:
                client.audit(image, source=source)
            return server.metric("sufficio_drift_alarm", signal="mps_area")

        assert (alarm_after(scenes(1000, 10), "old"), alarm_after(scenes(2000, 80, "faded"), "new")) == (0, 1)
        wait_until(lambda: server.metric("sufficio_log_written_total") == 90)
        for index, row in enumerate(rows_of(log)[-12:]):
            client.feedback(row.request_id, row.label if index % 2 else "nothing")
        result = cli("calibrate", bundle, "--from-log", "--log", log, "--since", "1h", "--source", "new")
        assert "error risk is kept" in result.out
        wait_until(lambda: server.metric("sufficio_reference_images") == 80)
        assert alarm_after(scenes(3000, 60, "faded"), "new") == 0
        for image in scenes(4000, 20):
            client.audit(image, source="unsearched", sample_rate=0)
    assert "is kept" in cli("calibrate", bundle, "--from-log", log, "--source", "unsearched").err
    assert (stored(bundle).risks, stored(bundle).images) == (stored(calibrated).risks, 80)
    cli("calibrate", bundle, "--from-log", log, "--refit-risk")
    assert stored(bundle).risks.from_logits != stored(calibrated).risks.from_logits


def test_masks_give_a_profile_beside_the_grids(cli, bundle, tmp_path):
    folder = write_dataset(tmp_path / "masked", 25)
    (tmp_path / "halves.png").write_bytes(encode(np.tri(48, dtype=np.uint8)))
    (folder / "labels.csv").write_text("file,mask\n" + "".join(f"{n}.png,../halves.png\n" for n in range(25)))
    cli("calibrate", bundle, folder)
    assert {source: len(names) for source, names in stored(bundle).regions.items()} == {"grid": 9, "mask": 2}


def test_a_reference_belongs_to_one_version_and_a_damaged_one_can_be_replaced(cli, calibrated, small, tmp_path):
    bundle = shutil.copytree(calibrated, tmp_path / "colours")
    (file,) = (bundle / "references").iterdir()
    text = file.read_text()
    file.write_text(text.replace(open_bundle(bundle).version, "000000000000"))
    assert Auditor.load(bundle).audit(scene(1)[0]).error_risk is None
    for damaged, message in ((text[:500], "not valid JSON"), (text.replace('version":2', 'version":3'), "upgrade")):
        file.write_text(damaged)
        with pytest.raises(BundleError, match=message):
            Auditor.load(bundle)
    cli("calibrate", bundle, small)
    assert stored(bundle).images == 60


def test_refusals_name_the_fix(cli, bundle, tmp_path):
    assert "at least 20, and 2,000" in cli("calibrate", bundle, write_dataset(tmp_path / "few", 5)).err
    assert "--from-log" in cli("calibrate", bundle).err
    write_dataset(tmp_path / "dated/2026-05", 20)
    assert "--no-labels" in cli("calibrate", bundle, tmp_path / "dated").err
    assert cli("calibrate", bundle, tmp_path / "dated", "--no-labels").status == 0


def test_the_risk_takes_up_area_only_where_it_helps():
    rng = np.random.default_rng(0)
    seen = [made_up(rng) for _ in range(1500)]
    margins, areas = np.log([(each.scores.margin, each.area) for each in seen]).T
    by_margin, by_both = (rng.logistic(size=1500) > 2 + 2 * margins - weight * (areas + 4) for weight in (0, 2))
    ranked = reference_of(seen).areas
    weights = [fit_risks(seen, wrong, ranked).with_areas.weights for wrong in (by_margin, by_both)]
    plain, helped = (each["area_rank"] + each["blended_rank"] for each in weights)
    assert (abs(plain) < 0.3, helped > 3) == (True, True)
    figures = evaluate([Example(each, int(wrong)) for each, wrong in zip(seen, by_both, strict=True)], 0.1, ranked)
    assert figures.risk_auroc.low > figures.margin_auroc.high
    assert figures.risk_calibration_error.value < 0.05
    assert auroc(margins.round(), by_both) == pytest.approx(roc_auc_score(by_both, margins.round()))


def test_held_out_figures_show_no_skill_on_random_labels():
    rng = np.random.default_rng(1)
    examples = [Example(made_up(rng), int(rng.random() < 0.2)) for _ in range(200)]
    figures = evaluate(examples, 0.1, reference_of([each.seen for each in examples]).areas)
    assert figures.risk_auroc.low < 0.5
    assert figures.band_enrichment.low < 1 < figures.band_enrichment.high


@pytest.mark.parametrize(
    "flags",
    [
        {"search": "thorough", "width": 32},
        {"search": "reference"},
        {"search": "reference", "max_budget": 300},
        {"search": "thorough", "width": 32, "max_budget": 1000},
    ],
    ids=str,
)
async def test_a_server_with_the_same_flags_finds_the_reference(bundle, tmp_path, flags):
    result = sufficio.calibrate(bundle, write_dataset(tmp_path / "data", 20), threads=1, **flags)
    async with served([bundle], "off", **flags) as (client, _):
        (info,) = await client.list_models()
    assert (info.search_id, info.reference_images) == (result.search_id, 20)


def test_a_given_budget_is_kept_and_a_lowered_one_is_said(cli, bundle, tmp_path):
    data = write_dataset(tmp_path / "data", 20)
    given, lowered = (cli("calibrate", bundle, data, "--width", 64, *flags) for flags in (["--budget", 300], []))
    assert ("-b300-" in given.out, "lowered" in given.err) == (True, False)
    assert ("-b256-" in lowered.out, "from 320 to 256" in lowered.err) == (True, True)


async def test_the_log_s_models_that_share_a_version_are_never_mixed(cli, bundle, tmp_path):
    twin, stranger = (shutil.copytree(bundle, tmp_path / name) for name in ("twin", "stranger"))
    async with served([bundle, twin], log := tmp_path / "log.db") as (client, _):
        for index, image in enumerate(scenes(0, 50)):
            await client.audit(image, model="colours" if index < 21 else "twin")
    assert [sufficio.calibrate(each, from_log=True, log=log).images for each in (bundle, twin)] == [21, 29]
    assert "--model: colours, twin" in cli("calibrate", stranger, "--from-log", log).err
    assert sufficio.calibrate(stranger, from_log=True, log=log, model="twin").images == 29
