"""Calibrates a task's model on its reference split, and audits its test split. Both are kept, so a run resumes."""

import io
import json
import shutil
from dataclasses import asdict

import numpy as np
import torch
from PIL import Image

import sufficio
from benchmarks.common import append_row, read_rows
from benchmarks.tasks.build import FOLDER, source_model, task_bundle
from benchmarks.tasks.data import SIZE, TASKS, with_logo
from benchmarks.tasks.training import normalised
from sufficio.audit.observation import Observation
from sufficio.audit.probes import MaskableImage, Probe
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.options import ModelOptions
from sufficio.auditing.request import AuditRequest
from sufficio.bundle.reading import open_bundle
from sufficio.calibration.outline_control import outline_decides
from sufficio.calibration.survey import Survey
from sufficio.inputs.datasets import Row

PET_MASK_ANIMAL = 1


def calibrated_bundle(task, network):
    folder = FOLDER / "calibrated" / f"{task}-{network}"
    if not (summary := folder / "calibration.txt").exists():
        shutil.copytree(task_bundle(task, network), folder, dirs_exist_ok=True)
        summary.write_text(sufficio.calibrate(folder, TASKS[task].dataset("reference"), threads=1).summary + "\n")
    return folder


def audited_test_split(task, network, *, logo=False):
    """A row for each test image. With `logo`, only the cats are audited, each with the logo on it."""
    model = LoadedModel(open_bundle(calibrated_bundle(task, network)), ModelOptions(threads=1))
    samples = [each for each in TASKS[task].samples("test") if not logo or each.labels == ("cat",)]
    file = FOLDER / "audits" / f"{model.name}-{model.version}-{model.identity.search_id}{'-logo' * logo}.jsonl"
    if todo := samples[len(read_rows(file)) :]:
        torch.set_num_threads(1)
        # The outline control's fillers are test images, which the backgrounds were not chosen to withstand.
        survey = Survey(model, [Row(each.file) for each in TASKS[task].samples("test")], 400)
        source = source_model(task, network)
        for sample in todo:
            append_row(file, _measure(model, source, survey, sample, logo))
    return read_rows(file)


def _measure(model, source, survey, sample, logo):
    prepared = model.prepare(AuditRequest(with_logo(sample.file) if logo else sample.file, return_evidence=True))
    audit, rule = prepared.audit(), model.classifier.rule
    mps, index = audit.mps, audit.prediction.index
    on = set(audit.multi_label.on) if audit.multi_label else {audit.prediction.label}
    return {
        "file": sample.file.name,
        "label": audit.prediction.label,
        "wrong": on != set(sample.labels),
        "class_is_wrong": audit.prediction.label not in sample.labels if on else bool(sample.labels),
        "class_margin": rule.margin(audit.logits, index),
        "blank_gives_it": rule.margin(model.classifier.zero_logits, index) > 0,
        "percentile": mps.percentile,
        "passes": mps.passes,
        "outline_decides": outline_decides(prepared, audit, survey),
        "hard_outline_decides": _with_a_hard_edge(prepared, audit, survey),
        "source_passes": rule.margin(_source_logits(source, mps.evidence), index) > 0,
        "on_animal": _on_animal(mps.mask, sample.mask) if "pets" in model.name else None,
        "seen": json.loads(json.dumps(asdict(Observation.of(audit)))),
    }


def _with_a_hard_edge(prepared, audit, survey):
    """The outline control with no feathering, which is harsher than anything that a search tries."""
    if audit.mps.status != "found" or not audit.mps.rival or audit.mps.rival.index not in survey.by_class:
        return None
    fillers = survey.by_class[audit.mps.rival.index]
    filler = survey.tensor(fillers[np.count_nonzero(audit.mps.mask) * 7919 // 4 % len(fillers)])
    filled = MaskableImage(filler, prepared.maskable_for(audit.mps).baseline)
    (outcome,) = prepared.model.backend.run([(filled, Probe(audit.mps.mask))])
    return prepared.model.classifier.rule.margin(outcome.logits, audit.prediction.index) > 0


@torch.no_grad()
def _source_logits(source, evidence):
    """The evidence goes through a PNG file, as a user's would."""
    Image.fromarray(evidence).save(buffer := io.BytesIO(), "PNG")
    return source(normalised(np.array(Image.open(buffer))[None]))[0].numpy()


def _on_animal(mask, pet_mask):
    """The share of the MPS on the animal, and the mean of that over 20 random shifts of it, which wrap around."""
    with Image.open(pet_mask) as labels:
        animal = np.asarray(labels.resize((SIZE, SIZE), Image.Resampling.NEAREST)) == PET_MASK_ANIMAL
    shifts = np.random.default_rng(0).integers(SIZE, size=(20, 2))
    return [animal[mask].mean(), np.mean([animal[np.roll(mask, shift, (0, 1))].mean() for shift in shifts])]
