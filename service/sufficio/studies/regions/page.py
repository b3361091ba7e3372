"""Runs the regions study, and puts its page together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

from sufficio.audit.regions import FACE_NAMES, GRID_NAMES
from sufficio.auditing.options import ModelOptions
from sufficio.auditing.request import AuditRequest
from sufficio.inputs.datasets import Row
from sufficio.pages import render
from sufficio.studies.models import load_models
from sufficio.studies.output import resuming, write_page
from sufficio.studies.regions import summary
from sufficio.studies.regions.study import RegionFindings, RegionOptions, RegionStudy, study_regions

_ABSENT = "#eef1f4"
_REGIONS_WITH_PATCHES = 20
_MEAN_MASK_SIDE = 256


@dataclass(frozen=True)
class IorColourScale:
    """Colours regions by their IoR. One scale serves the whole page, so that its pictures can be compared."""

    least: float
    most: float

    def colour(self, ior: float | None) -> str:
        if ior is None:
            return _ABSENT
        return to_hex(colormaps["YlOrRd"](0.9 * (ior - self.least) / max(self.most - self.least, 1e-6)))

    def colours(self, figures: summary.RegionSummary) -> Mapping[str, str]:
        absent = dict.fromkeys((*FACE_NAMES, *GRID_NAMES), _ABSENT)
        return absent | {region.name: self.colour(region.ior) for region in figures.ranking}

    def mean_mask(self, findings: RegionFindings, figures: summary.RegionSummary) -> Image.Image:
        """A picture of the mean label map, in which each pixel has its commonest region's colour."""
        size, colours = (_MEAN_MASK_SIDE, _MEAN_MASK_SIDE), self.colours(figures)
        counts = [
            Image.fromarray(each.astype(np.float32)).resize(size, Image.Resampling.BICUBIC)
            for each in findings.coverage.values()
        ]
        picture = Image.fromarray(np.argmax(np.array(counts), axis=0).astype(np.uint8))
        picture.putpalette(bytes.fromhex("".join(colours.get(name, _ABSENT)[1:] for name in findings.coverage)))
        return picture


def run_regions_study(
    bundles: Sequence[Path],
    rows: Sequence[Row],
    options: ModelOptions,
    wanted: RegionOptions,
    output: Path,
    cache: Path | None,
) -> RegionStudy:
    models = load_models(bundles, options)
    with resuming(output, cache) as records:
        found = study_regions(models, rows, wanted, records)
        write_page(output, render_regions(found), found.figures(), found.skipped)
    return found


def render_regions(study: RegionStudy) -> str:
    summaries = [findings.summaries() for findings in study.findings]
    every = [region for whole, groups in summaries for part in (whole, *groups.values()) for region in part.ranking]
    sides = [
        {
            "findings": findings,
            "whole": whole,
            "groups": groups,
            "scheme": _scheme(whole),
            "patches": _patches(findings, whole),
        }
        for findings, (whole, groups) in zip(study.findings, summaries, strict=True)
    ]
    return render(
        "regions.html",
        study=study,
        sides=sides,
        colour_scale=IorColourScale(min(region.ior for region in every), max(region.ior for region in every)),
        changes=study.changes,
        grid_names=GRID_NAMES,
        rules=summary,
    )


def _scheme(figures: summary.RegionSummary) -> str:
    names = {region.name for region in figures.ranking}
    # Other schemes have a background too.
    is_face = "skin" in names and names <= set(FACE_NAMES)
    return "face" if is_face else "grid" if names <= set(GRID_NAMES) else "mean mask"


def _patches(findings: RegionFindings, figures: summary.RegionSummary) -> dict[str, list[tuple[str, Image.Image]]]:
    names = [region.name for region in figures.combined_ranking if findings.patches.get(region.name)]
    return {
        name: [
            (patch.file.name, findings.model.prepare(AuditRequest(patch.file)).picture().crop(patch.box))
            for patch in findings.patches[name]
        ]
        for name in names[:_REGIONS_WITH_PATCHES]
    }
