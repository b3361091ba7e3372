"""The steps of `sufficio repair mid`: select suspect rows, drop the mislabelled among them, cluster and refit."""

from pathlib import Path

import numpy as np

from sufficio.errors import needing
from sufficio.repair import suspects
from sufficio.repair.describing import describe_mid
from sufficio.repair.findings import RepairFindings
from sufficio.repair.mid import repair_by_mid
from sufficio.repair.options import DEFAULT_QUESTION, DEFAULT_VQA_MODEL, MidOptions, RepairOptions, RowSelection
from sufficio.repair.run import start_repair


def run_mid(bundle: Path, dataset: Path, options: RepairOptions, mid: MidOptions) -> RepairFindings:
    with start_repair(bundle, dataset, options) as run:
        encoder, workspace, label_filter, disputed = run.encoder, run.workspace, None, None
        if mid.filter_labels:
            with needing("cpu,export"):
                from sufficio.repair.label_filter import LabelFilter
            name, question = mid.vqa_model or DEFAULT_VQA_MODEL, mid.question or DEFAULT_QUESTION
            label_filter = LabelFilter(name, question, encoder.bundle.manifest.labels, options.compute)
        training = run.data.training
        evaluation = encoder.head.evaluate(training.embeddings, training.classes)
        selected = np.zeros(len(training), bool)
        if mid.select is not RowSelection.MPS:
            selected |= suspects.in_band(evaluation.leads, training.classes, mid.share)
        if mid.select is not RowSelection.BAND:
            rows = {row.file: row for row in run.splits.rows}
            areas = suspects.mps_areas(training, rows, encoder.bundle, options.model, workspace.cache)
            selected |= suspects.smallest(areas, mid.share)
        if label_filter:
            disputed, asked = np.zeros_like(selected), training.take(np.flatnonzero(selected))
            disputed[selected] = label_filter.disputed(asked, evaluation.rivals[selected], workspace)
        kept = np.arange(len(training)) if disputed is None else np.flatnonzero(~disputed)
        found = repair_by_mid(
            encoder.head,
            training.take(kept),
            selected[kept],
            run.selector,
            count=mid.clusters,
            cluster=mid.cluster,
            seed=options.seed,
        )
        return run.finish(describe_mid(found, encoder, training, mid.select, selected, disputed, run.groups))
