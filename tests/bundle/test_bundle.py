import json
import shutil

import pytest

from sufficio import Auditor, BundleError, files
from sufficio.audit.settings import Baseline
from sufficio.bundle.manifest import AuditDefaults
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.writing import staged_bundle, write_manifest
from tests.support.images import patch_image
from tests.support.models import colour_model


@pytest.fixture
def copy(colours, tmp_path):
    return shutil.copytree(colours, tmp_path / "copy")


def edit(folder, change, encoding="utf-8"):
    fields = json.loads((folder / "manifest.json").read_bytes())
    change(fields)
    (folder / "manifest.json").write_text(json.dumps(fields), encoding)


def test_the_version_follows_weights_and_preprocessing_only(colours, copy, make_bundle):
    version = open_bundle(colours).version
    assert open_bundle(make_bundle(colour_model())).version == version
    assert open_bundle(make_bundle(colour_model(head="matmul"))).version != version
    edit(copy, lambda fields: fields["audit"].update(budget=5), encoding="utf-8-sig")
    assert (open_bundle(copy).name, open_bundle(copy).version) == ("copy", version)
    edit(copy, lambda fields: fields["preprocessing"].update(bgr=True))
    assert open_bundle(copy).version != version


def test_audit_defaults_come_from_the_manifest(copy):
    edit(copy, lambda fields: fields["audit"].update(budget=5, baseline="mean", band_width=100))
    audit = Auditor.load(copy).audit(patch_image())
    assert (audit.mps.budget, audit.mps.baseline, audit.band.flagged) == (5, "mean", True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "no such folder"),
        (lambda f: (f / "manifest.json").unlink(), "no manifest.json"),
        (lambda f: (f / "model.onnx").unlink(), "no model.onnx"),
        (lambda f: (f / "model.onnx").write_bytes(b"cut short"), "cannot load"),
        (lambda f: (f / "manifest.json").write_text("{"), "not valid JSON"),
        (lambda f: (f / "manifest.json").write_text("[]"), "valid dictionary"),
        (lambda f: edit(f, lambda m: m.update(format_version=3)), "upgrade"),
        (lambda f: edit(f, lambda m: m["audit"].update(budgte=3)), "audit.budgte"),
        (lambda f: edit(f, lambda m: m.update(threshold=0.3)), "binary model"),
        (lambda f: edit(f, lambda m: m["labels"].pop()), "does not match"),
        (lambda f: edit(f, lambda m: m["preprocessing"].update(size=[8, 8])), "does not match"),
    ],
)
def test_a_broken_bundle_says_what_is_wrong(copy, damage, message):
    damage(copy)
    with pytest.raises(BundleError, match=message):
        Auditor.load(copy)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_replacing_a_bundle_keeps_the_users_files(copy, black_box, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(files, "_exchange", lambda first, second: False)
    (copy / "notes").mkdir()
    (copy / "notes" / "model.onnx").write_text("mine")
    with staged_bundle(copy) as staging:
        shutil.copytree(black_box, staging, dirs_exist_ok=True)
        assert open_bundle(copy).manifest.graph.grad_cam
    assert open_bundle(copy).version == open_bundle(black_box).version
    assert (copy / "notes" / "model.onnx").read_text() == "mine"
    assert list(copy.parent.iterdir()) == [copy]


def test_an_interrupted_write_leaves_the_old_bundle(copy, colours):
    def write_half():
        with staged_bundle(copy) as staging:
            (staging / "model.onnx").write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert open_bundle(copy).version == open_bundle(colours).version
    assert list(copy.parent.iterdir()) == [copy]


def test_another_folder_is_never_replaced(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(BundleError, match="is not a bundle"), staged_bundle(tmp_path):
        pass


def test_a_carried_over_file_never_replaces_a_new_one(colours, tmp_path):
    bundle = shutil.copytree(colours, tmp_path / "bundle")
    (bundle / "references").mkdir()
    for name in ("both", "old"):
        (bundle / "references" / name).write_text("old")
    with staged_bundle(bundle) as staging:
        (staging / "references").mkdir()
        (staging / "references/both").write_text("new")
    assert {file.name: file.read_text() for file in (bundle / "references").iterdir()} == {"both": "new", "old": "old"}


@pytest.mark.parametrize(
    ("audit", "fields", "format_version"),
    [({}, {}, 1), ({"search_version": 2}, {}, 2), ({"baseline": Baseline.RIVAL}, {}, 2), ({}, {"logit_step": 0.5}, 2)],
)
def test_a_manifest_is_written_in_the_oldest_format_that_holds_it(colours, tmp_path, audit, fields, format_version):
    write_manifest(
        tmp_path, open_bundle(colours).manifest.model_copy(update={"audit": AuditDefaults(**audit), **fields})
    )
    written = json.loads((tmp_path / "manifest.json").read_text())
    assert (written["format_version"], written["audit"].get("search_version")) == (
        format_version,
        audit.get("search_version"),
    )
