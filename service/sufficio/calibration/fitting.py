"""Turns a sample of audits into a reference."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from sufficio.audit.areas import COARSE_WEIGHT, Areas, blend
from sufficio.audit.observation import Observation
from sufficio.audit.ranks import LEAST_ROWS, Distribution, Ranker
from sufficio.audit.reference import Reference
from sufficio.audit.regions import MAX_REGIONS
from sufficio.audit.results import MpsStatus, RegionSource
from sufficio.audit.risk import Risks
from sufficio.calibration.examples import RECOMMENDED_IMAGES, Example, labelled_part
from sufficio.calibration.risk_fit import can_fit, fit_risks
from sufficio.errors import InvalidInputError

_ZEROS_ARE_RARE_UNDER = 0.025


def fit_reference(
    examples: Sequence[Example],
    model_version: str,
    search_id: str,
    origin: str,
    band_share: float,
    earlier_risks: Risks | None = None,
) -> Reference:
    """`earlier_risks` are kept if the examples have too few labels to fit new ones."""
    observations = [example.seen for example in examples]
    margins = Ranker.of((seen.predicted, seen.scores.margin) for seen in observations)
    if margins is None:
        raise InvalidInputError(
            f"there are only {len(examples)} distinct, usable images; a reference needs at least {LEAST_ROWS}, "
            f"and {RECOMMENDED_IMAGES:,} are recommended"
        )
    labelled, wrong = labelled_part(examples)
    areas = _areas(examples)
    risks = fit_risks(labelled, wrong, areas) if can_fit(wrong) else earlier_risks
    band_width = float(np.quantile([seen.scores.margin for seen in observations], band_share))
    by_class = {index: [seen for seen in observations if seen.predicted == index] for index in margins.by_class}
    return Reference(
        model_version=model_version,
        search_id=search_id,
        created=datetime.now(UTC).replace(microsecond=0),
        origin=origin,
        images=len(examples),
        classes=dict(sorted(Counter(seen.predicted for seen in observations).items())),
        statuses=_statuses(observations),
        band_width=band_width,
        band_rate=_band_rate(observations, band_width),
        margins=margins,
        areas=areas,
        regions=_regions(observations),
        risks=risks,
        estimated_accuracy=1 - float(np.mean([risks.risk(seen, areas) for seen in observations])) if risks else None,
        class_band_rates={index: _band_rate(own, band_width) for index, own in by_class.items()},
        class_statuses={index: _statuses(own) for index, own in by_class.items()},
    )


def _band_rate(observations: Sequence[Observation], band_width: float) -> float:
    return float(np.mean([seen.scores.margin < band_width for seen in observations]))


def _statuses(observations: Sequence[Observation]) -> dict[MpsStatus, int]:
    return Counter(seen.status for seen in observations if seen.area is not None)


def _areas(examples: Sequence[Example]) -> Areas | None:
    rows = [
        (example, example.seen.area, example.seen.coarse_area)
        for example in examples
        if example.seen.area is not None and example.seen.coarse_area is not None
    ]
    ranks_zeros = sum(area == 0 for _, area, _ in rows) < _ZEROS_ARE_RARE_UNDER * len(rows)
    rows = [row for row in rows if row[1] or ranks_zeros]
    final = Ranker.of((example.seen.predicted, area) for example, area, _ in rows)
    blended = Ranker.of((example.seen.predicted, blend(area, coarse, COARSE_WEIGHT)) for example, area, coarse in rows)
    if final is None or blended is None:
        return None
    samples = ([area for example, area, _ in rows if example.wrong is outcome] for outcome in (False, True))
    right, wrong = (Distribution.of(sample) if sample else None for sample in samples)
    return Areas(final, blended, COARSE_WEIGHT, ranks_zeros, right, wrong)


def _regions(observations: Sequence[Observation]) -> dict[RegionSource, dict[str, Ranker]]:
    samples: dict[tuple[RegionSource, str], list[tuple[int, float]]] = {}
    for seen in observations:
        for source, profile in seen.profiles.items():
            for name, ior in profile.items():
                samples.setdefault((source, name), []).append((seen.predicted, ior))
    regions: dict[RegionSource, dict[str, Ranker]] = {}
    # Commonest first: names in a log come from callers, and each becomes a metric's label.
    for (source, name), sample in sorted(samples.items(), key=lambda item: -len(item[1]))[:MAX_REGIONS]:
        if ranker := Ranker.of(sample):
            regions.setdefault(source, {})[name] = ranker
    return regions
