"""Draws fifty test images of each task on one sheet: each with its MPS outlined, and the picture that passed.

python -m benchmarks.tasks.contact_sheets [NETWORK]    # writes benchmarks/work/tasks/sheets/
"""

import sys

import numpy as np
from PIL import Image, ImageDraw

import sufficio
from benchmarks.tasks.audits import calibrated_bundle
from benchmarks.tasks.build import FOLDER
from benchmarks.tasks.data import MAIN_TASKS, SIZE, TASKS
from sufficio.inputs.views import outlined, spotlight

COLUMNS, ROWS = 5, 10


def draw_sheet(task, network):
    auditor, samples = sufficio.Auditor.load(calibrated_bundle(task, network)), TASKS[task].samples("test")
    files = [samples[index].file for index in np.random.default_rng(0).permutation(len(samples))[: COLUMNS * ROWS]]
    audits = sorted(
        ((auditor.audit(f, return_evidence=True), f) for f in files), key=lambda pair: pair[0].prediction.index
    )
    sheet = Image.new("RGB", (2 * SIZE * COLUMNS, SIZE * ROWS))
    for place, (audit, file) in enumerate(audits):
        left, top, mask = place % COLUMNS * 2 * SIZE, place // COLUMNS * SIZE, Image.fromarray(audit.mps.mask)
        sheet.paste(spotlight(Image.open(file).convert("RGB").resize((SIZE, SIZE)), mask, 0.6), (left, top))
        sheet.paste(outlined(Image.fromarray(audit.mps.evidence), mask), (left + SIZE, top))
        ImageDraw.Draw(sheet).text((left + 3, top + 2), audit.prediction.label, stroke_width=1, stroke_fill="black")
    return sheet


if __name__ == "__main__":
    network = sys.argv[1] if sys.argv[1:] else "mobilenet"
    (FOLDER / "sheets").mkdir(exist_ok=True)
    for name in (*MAIN_TASKS, "attributes"):
        draw_sheet(name, network).save(FOLDER / "sheets" / f"{name}-{network}.png")
