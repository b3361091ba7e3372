"""Audits a whole split at the default settings: area as an error signal, and each mask checked by timm.

Each audit is kept under the model's version and the search id, so a run resumes.
"""

import argparse

import numpy as np

from benchmarks.common import WORK, append_row, auroc, bundle, geometric_mean, photos, publish, read_rows, with_interval
from benchmarks.independent import Checker
from sufficio import Auditor


def audit_split(split):
    auditor, checker, rows = Auditor.load(bundle("resnet18"), threads=1), Checker(), photos(split)
    identity = auditor.audit(rows[0].file).model
    kept = WORK / f"audits-{split}-{identity.version}-{identity.search_id}.jsonl"
    for photo in rows[len(read_rows(kept)) :]:
        audit = auditor.audit(photo.file)
        row = {name: getattr(audit.mps, name) for name in ("status", "area", "coarse_area", "passes")}
        row |= {"wrong": audit.prediction.index != int(photo.label), "margin": audit.band.margin}
        row |= {"flagged": audit.band.flagged, "verified": checker.is_sufficient(photo.file, audit.mps.mask)}
        append_row(kept, row)
    return identity, read_rows(kept)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["test", "reference"], default="test", help="tune on reference only")
    split = parser.parse_args().split
    identity, rows = audit_split(split)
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
        "auroc_coarse_area": with_interval(auroc, column["coarse_area"], wrong),
        "auroc_margin": with_interval(auroc, -column["margin"], wrong),
        "flagged": int(column["flagged"].sum()),
        "flagged_errors": int(column["flagged"][wrong].sum()),
    }
    publish(f"audits-{split}", figures)


if __name__ == "__main__":
    main()
