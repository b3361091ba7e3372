"""Audits a whole split with each preset: area as an error signal, and each mask checked by timm.

Each audit is kept under the model's version and the search id, so a run resumes.
"""

import argparse

import numpy as np

from benchmarks.common import (
    PRESETS,
    WORK,
    append_row,
    bundle,
    geometric_mean,
    photos,
    publish,
    read_rows,
    with_interval,
)
from benchmarks.search.independent import Checker
from sufficio import Auditor
from sufficio.calibration.evaluation import auroc


def thinned(auditor, rows, right):
    """Every wrong answer and the first so many right ones. An AUROC does not depend on their proportions."""
    is_wrong = np.array([auditor.predict(row.file).index != int(row.label) for row in rows])
    return [row for row, is_kept in zip(rows, is_wrong | (np.cumsum(~is_wrong) <= right), strict=True) if is_kept]


def audit_split(split, search, width, right):
    auditor, checker, rows = Auditor.load(bundle("resnet18"), threads=1, width=width), Checker(), photos(split)
    rows = thinned(auditor, rows, right) if right else rows
    identity = auditor.audit(rows[0].file, search=search).model
    kept = WORK / f"audits-{split}-{identity.version}-{identity.search_id}{f'-{right}' if right else ''}.jsonl"
    for photo in rows[len(read_rows(kept)) :]:
        audit = auditor.audit(photo.file, search=search)
        row = {name: getattr(audit.mps, name) for name in ("status", "area", "passes")}
        row |= {"wrong": audit.prediction.index != int(photo.label), "margin": audit.band.margin}
        row |= {"flagged": audit.band.flagged, "verified": checker.is_sufficient(photo.file, audit.mps.mask)}
        append_row(kept, row)
    return identity, read_rows(kept)


def report(split, search, width, right):
    identity, rows = audit_split(split, search, width, right)
    column = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    wrong, found = column["wrong"], column["status"] == "found"
    figures = {
        "model_version": identity.version,
        "search_id": identity.search_id,
        "images": len(rows),
        "errors": int(wrong.sum()),
        "masks_verified_by_timm": int(column["verified"].sum()),
        "statuses": {str(status): int((column["status"] == status).sum()) for status in np.unique(column["status"])},
        "most_passes": int(column["passes"].max()),
        "geometric_mean_area_right": round(geometric_mean(column["area"][found & ~wrong]), 4),
        "geometric_mean_area_wrong": round(geometric_mean(column["area"][found & wrong]), 4),
        "auroc_area": with_interval(auroc, column["area"], wrong),
        "auroc_margin": with_interval(auroc, -column["margin"], wrong),
        "flagged": int(column["flagged"].sum()),
        "flagged_errors": int(column["flagged"][wrong].sum()),
    }
    publish(f"audits-{split}-{search}{'-wide' if width > 1 else ''}", figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["test", "reference"], default="test", help="tune on reference only")
    parser.add_argument("--search", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--width", type=int, default=1, help="8 is a GPU's search")
    parser.add_argument("--right", type=int, help="audit only so many of the right answers")
    arguments = parser.parse_args()
    for search in arguments.search:
        report(arguments.split, search, arguments.width, arguments.right)


if __name__ == "__main__":
    main()
