"""Builds the figures and galleries that MID and SAGE each add to a repair's report."""

from dataclasses import asdict
from typing import Any

import numpy as np

from sufficio.audit.probes import Mask
from sufficio.repair.data import EmbeddedImages
from sufficio.repair.encoding import BundleEncoder
from sufficio.repair.evidence import GroupLabels
from sufficio.repair.findings import Gallery, RepairAttempt, pictures
from sufficio.repair.generation.synthetic import SyntheticRefits
from sufficio.repair.head_selection import best
from sufficio.repair.mid import ALL_CLUSTERS, MidResult
from sufficio.repair.options import RowSelection
from sufficio.repair.sage import RealImageRefits
from sufficio.repair.sub_labels import SubLabels
from sufficio.studies.bootstrap import share_of

# With more, a class × group has too few rows to say anything.
_MOST_CLASSES_APART = 12


def describe_mid(
    found: MidResult,
    encoder: BundleEncoder,
    training: EmbeddedImages,
    selection: RowSelection,
    selected: Mask,
    disputed: Mask | None,
    groups: GroupLabels,
) -> RepairAttempt:
    """MID's part of the report. `found` covers only the training rows that are not disputed."""
    is_right = encoder.head.evaluate(training.embeddings, training.classes).is_right
    clusters = np.full(len(training), -1)
    clusters[slice(None) if disputed is None else ~disputed] = found.clusters
    galleries, summaries = [], []
    for number in np.unique(clusters[selected & (clusters >= 0)] + 1).tolist():
        rows = np.flatnonzero(selected & (clusters == number - 1))
        errors = int((~is_right[rows]).sum())
        summaries.append({"cluster": number, "images": len(rows), "errors": errors})
        note = f"{len(rows):,} selected images, of which the old model gets {errors:,} wrong"
        shown = pictures(encoder, training, rows, is_right)
        galleries.append(Gallery(f"Cluster {number}", note, shown, number == found.cluster))
    if disputed is not None and disputed.any():
        shown = pictures(encoder, training, np.flatnonzero(disputed), is_right)
        galleries.append(Gallery("Disputed labels", f"{disputed.sum():,} images, left out of the refit", shown))
    enrichments = groups.enrichments(training, selected, by_class=encoder.head.classes <= _MOST_CLASSES_APART)
    figures = {
        "select": selection,
        "selected": int(selected.sum()),
        "share_of_rows": float(selected.mean()),
        "errors": int((~is_right).sum()),
        "share_of_errors": None if is_right.all() else asdict(share_of(selected[~is_right])),
        "enrichment": [asdict(each) for each in enrichments],
        "disputed": None if disputed is None else int(disputed.sum()),
        "k": found.count,
        "cluster": "all" if found.cluster == ALL_CLUSTERS else found.cluster,
        "clusters": summaries,
    }
    return RepairAttempt("mid", found.candidates, found.contenders, found.chosen, encoder, figures, galleries)


def describe_sage(
    found: SubLabels,
    real: RealImageRefits,
    synthetic: SyntheticRefits | None,
    encoder: BundleEncoder,
    training: EmbeddedImages,
    groups: GroupLabels,
) -> RepairAttempt:
    candidates = real.candidates + (synthetic.candidates if synthetic else [])
    chosen, merged = best(candidates), real.merged[found.of_rows]
    is_right = encoder.head.evaluate(training.embeddings, training.classes).is_right
    galleries = []
    for label in np.unique(merged).tolist():
        rows, title = np.flatnonzero(merged == label), f"Merged sub-label {label + 1}"
        note = f"{len(rows):,} images in {(real.merged == label).sum():,} sub-labels"
        galleries.append(Gallery(title, note, pictures(encoder, training, rows, is_right)))
        if synthetic and len(rows := np.flatnonzero(synthetic.merged == label)):
            shown = pictures(encoder, synthetic.validation, rows)
            galleries.append(Gallery(f"{title}, generated", f"{len(rows):,} validation images", shown))
    purities = {"sub_labels": groups.purity(training, found.of_rows), "merged": groups.purity(training, merged)}
    figures: dict[str, Any] = {
        "sub_labels": found.count,
        "merged": int(real.merged.max()) + 1,
        "purity": {name: asdict(each) for name, each in purities.items() if each} or None,
        "generated": synthetic and {"training": len(synthetic.training), "validation": len(synthetic.validation)},
    }
    figures["generated_in"] = synthetic and str(synthetic.validation.files[0].parents[1])
    owner = synthetic.encoder if synthetic and chosen in synthetic.candidates else encoder
    return RepairAttempt(
        "sage", candidates, candidates, chosen, owner, figures | {"fine_tuned": owner is not encoder}, galleries
    )
