"""Fits the normal of each source, and of the pool, to a calibration's examples."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from sufficio.audit.harm import MOST_CLASSES_FOR_A_MIX
from sufficio.audit.image_properties import PROPERTY_NAMES
from sufficio.audit.input_features import EARLY_LAYERS, EMBEDDING, KNOWN_FAULTS, PROPERTIES, InputFeatures, Vector
from sufficio.audit.input_normals import InputNormals, InputSpace, NormalRange, SourceNormal, stored
from sufficio.audit.observation import Observation
from sufficio.audit.ranks import LEAST_ROWS, Distribution
from sufficio.audit.reference import Reference
from sufficio.calibration.examples import Example
from sufficio.calibration.harm_fit import HarmPoint, fit_harm, harm_points
from sufficio.calibration.input_fit import FeatureRows, SpaceDesign, fit_space
from sufficio.calibration.input_ranges import SpacePoints
from sufficio.calibration.input_readings import DegradedCopies
from sufficio.monitor.sources.accuracy import clipped
from sufficio.progress import track

MOST_NORMALS = 1000

# A smaller change than this in a property's vector is no change, however steady the reference is.
_LEAST_PROPERTY_SPREADS = {"brightness": 0.03, "contrast": 0.03, "noise": 0.05, "size": 0.05, "compression": 0.01}
_LEAST_PROPERTY_SPREAD, _LEAST_SHARE_OF_ACTIVATIONS = 0.02, 0.01
# A copy is made at the model's input size, so these two say nothing of what was done to it.
_LOST_IN_A_COPY = [PROPERTY_NAMES.index(name) for name in ("size", "compression")]
_DAYLIGHT = 0.1
# A source's accuracy borrows this many rows from the pool's.
_BORROWED_ROWS = 50


def fit_normals(
    reference: Reference,
    examples: Sequence[Example],
    copies: Sequence[DegradedCopies] = (),
    tolerated: Sequence[DegradedCopies] = (),
) -> InputNormals | None:
    """None if too few examples have input features. The copies' places are among the `examples`."""
    usable = _with_all_features(examples)
    if len(usable) < LEAST_ROWS:
        return None
    sources, spaces, held_out = _source_labels(usable), {}, {}
    classes = np.array([each.seen.predicted for each in usable])
    # These matrices are too small to gain from more threads, which would only spin.
    with threadpool_limits(1):
        for name in _vectors(usable[0]):
            values = np.array([_vectors(each)[name] for each in usable])
            design = SpaceDesign(
                _least_spread(usable, name),
                [_mean_shift(examples, each, name) for each in tolerated] or [_shift_with_daylight(usable, values)],
                [_mean_shift(examples, each, name) for each in copies if each.degradation.has_an_axis]
                if name == KNOWN_FAULTS
                else (),
            )
            if name != KNOWN_FAULTS or design.faults:
                spaces[name], held_out[name] = fit_space(FeatureRows(values, classes, sources), design)
    accuracy, claimed = _accuracy(usable), 1 - fmean(reference.logit_risk(each.seen) for each in usable)
    pool, own = _normals(reference, usable, spaces, held_out, claimed if accuracy is None else accuracy)
    normals = InputNormals(spaces, pool, own, fit_harm(()), accuracy)
    return replace(normals, harm=fit_harm(degradation_points(reference, normals, examples, copies)))


def renew_normals(
    reference: Reference, earlier: InputNormals, examples: Sequence[Example], *, keep_pool: bool
) -> InputNormals | None:
    """New normals for these examples' sources. What needs images stays: the spaces, and the harm estimate.

    None if too few examples have the features that the spaces read.
    """
    usable = [
        each
        for each in examples
        if each.inputs and earlier.whiten(each.inputs.vectors, each.seen.predicted).keys() == earlier.spaces.keys()
    ]
    if len(usable) < LEAST_ROWS:
        return None
    pool, own = _normals(reference, usable, earlier.spaces, {}, earlier.pool.accuracy)
    own = {name: replace(each, accuracy=earlier.sources.get(name, earlier.pool).accuracy) for name, each in own.items()}
    kept = [(name, each) for name, each in earlier.sources.items() if name not in own][: MOST_NORMALS - len(own)]
    return replace(earlier, pool=earlier.pool if keep_pool else pool, sources=dict(kept) | own)


def degradation_points(
    reference: Reference, normals: InputNormals, examples: Sequence[Example], copies: Sequence[DegradedCopies]
) -> list[HarmPoint]:
    """What the harm estimate is fitted on."""

    def embedding_offset(example: Example, predicted: int, inputs: InputFeatures) -> Vector:
        normal = normals.sources.get(example.source, normals.pool).ranges[EMBEDDING]
        offset = normals.spaces[EMBEDDING].whiten(inputs.vectors[EMBEDDING], predicted) - normal.centre
        return np.asarray(clipped(offset[None], normal.reach)[0])

    return harm_points(reference, examples, copies, embedding_offset if EMBEDDING in normals.spaces else None)


def _vectors(example: Example) -> dict[str, Vector]:
    return example.inputs.vectors if example.inputs else {}


def _with_all_features(examples: Sequence[Example]) -> list[Example]:
    """A log may hold rows from an earlier release, or from before the bundle had early layers."""
    widths = [len(_vectors(each).get(KNOWN_FAULTS, ())) for each in examples]
    widest = max((width for width, count in Counter(widths).items() if count >= LEAST_ROWS), default=0)
    return [each for each, width in zip(examples, widths, strict=True) if widest and width == widest]


def _source_labels(examples: Sequence[Example]) -> NDArray[np.object_]:
    """Each example's source, or "" if that has too few images for a normal of its own."""
    counts = Counter(each.source for each in examples)
    named = {name for name, count in counts.most_common(MOST_NORMALS) if count >= LEAST_ROWS}
    return np.array([each.source if each.source in named else "" for each in examples], object)


def _least_spread(examples: Sequence[Example], space: str) -> Vector:
    if space == PROPERTIES:
        return np.array([_LEAST_PROPERTY_SPREADS.get(name, _LEAST_PROPERTY_SPREAD) for name in PROPERTY_NAMES])
    if space == KNOWN_FAULTS:
        parts = [name for name in (PROPERTIES, EARLY_LAYERS, EMBEDDING) if name in _vectors(examples[0])]
        return np.concatenate([_least_spread(examples, name) for name in parts])
    values = np.array([_vectors(each)[space] for each in examples])
    return np.full(values.shape[1], _LEAST_SHARE_OF_ACTIVATIONS * np.sqrt(np.square(values).mean()) + 1e-4)


def _mean_shift(examples: Sequence[Example], copies: DegradedCopies, space: str) -> Vector:
    pairs = [(examples[place], each) for place, each in zip(copies.places, copies.readings, strict=True)]
    shift: Vector = np.mean([copy.inputs.vectors[space] - _vectors(one)[space] for one, copy in pairs if one.inputs], 0)
    if space in (PROPERTIES, KNOWN_FAULTS):
        shift[_LOST_IN_A_COPY] = 0
    return shift


def _shift_with_daylight(examples: Sequence[Example], values: Vector) -> Vector:
    """With no images to brighten, this is how the features go with brightness among the examples."""
    light = np.array([_vectors(each)[PROPERTIES][PROPERTY_NAMES.index("brightness")] for each in examples])
    light -= light.mean()
    return np.asarray(_DAYLIGHT * (light @ (values - values.mean(axis=0))) / (light @ light + 1e-6))


def _accuracy(examples: Sequence[Example]) -> float | None:
    outcomes = [not each.wrong for each in examples if each.label is not None]
    return fmean(outcomes) if len(outcomes) >= LEAST_ROWS else None


def _normals(
    reference: Reference,
    examples: Sequence[Example],
    spaces: Mapping[str, InputSpace],
    held_out: Mapping[str, Vector],
    accuracy: float,
) -> tuple[SourceNormal, dict[str, SourceNormal]]:
    """The pool's normal, and each source's. Spaces that were fitted on other rows need no `held_out` points."""
    sources, by_space = _source_labels(examples), {}
    for name, space in spaces.items():
        points = np.array([space.whiten(_vectors(each)[name], each.seen.predicted) for each in examples])
        by_space[name] = SpacePoints(space, points, held_out.get(name, points), sources)

    def normal(source: str | None) -> SourceNormal:
        own = [each for each in examples if source in (None, each.source)]
        return _normal(reference, own, {name: each.range_of(source) for name, each in by_space.items()}, accuracy)

    # The pool's areas are the reference's own, so their ranks are uniform already.
    pool = replace(normal(None), accuracy=accuracy, area_ranks=None)
    return pool, {name: normal(name) for name in track(sorted(set(sources) - {""}), "Fitting sources", bar=False)}


def _normal(
    reference: Reference, examples: Sequence[Example], ranges: Mapping[str, NormalRange], pool_accuracy: float
) -> SourceNormal:
    areas = reference.areas
    observations = [each.seen for each in examples]
    properties = np.array([_vectors(each)[PROPERTIES] for each in examples])
    ranks = [reference.margins.rank(seen.predicted, seen.scores.margin) for seen in observations]
    rank_share = _own_share((fmean(ranks) - 0.5) ** 2, 1 / 12 / len(ranks))
    risk = fmean(map(reference.logit_risk, observations))
    outcomes = [not each.wrong for each in examples if each.label is not None]
    searched = (each.oversampled or each.seen for each in examples)
    area_ranks = [rank for seen in searched if areas and (rank := areas.drift_rank(seen)) is not None]
    return SourceNormal(
        rows=len(examples),
        ranges=ranges,
        property_means=stored(properties.mean(axis=0)),
        property_spreads=stored(properties.std(axis=0)),
        blank_share=fmean(bool(each.inputs and each.inputs.properties.is_blank) for each in examples),
        class_shares=_class_shares(reference, observations),
        margin_rank=0.5 + rank_share * (fmean(ranks) - 0.5),
        risk=risk,
        accuracy=(sum(outcomes) + _BORROWED_ROWS * pool_accuracy) / (len(outcomes) + _BORROWED_ROWS),
        area_ranks=Distribution.of(stored(np.array(area_ranks)), 200) if len(area_ranks) >= LEAST_ROWS else None,
    )


def _class_shares(reference: Reference, observations: Sequence[Observation]) -> dict[int, float]:
    """A source's mix of classes, drawn to the reference's as far as chance explains their difference."""
    if len(reference.classes) > MOST_CLASSES_FOR_A_MIX:
        return {}
    counts = Counter(seen.predicted for seen in observations)
    indices = sorted(counts.keys() | reference.classes.keys())
    own = np.array([counts[index] for index in indices]) / len(observations)
    pool = np.array([reference.classes.get(index, 0) for index in indices]) / reference.images
    share = _own_share(float(np.square(own - pool).sum()), float(pool @ (1 - pool)) / len(observations))
    return dict(zip(indices, stored(pool + share * (own - pool)), strict=True))


def _own_share(squared_difference: float, chance_variance: float) -> float:
    """How much of a source's difference from the pool to believe: none of it within two standard errors."""
    return max(1 - 4 * chance_variance / (squared_difference + 1e-12), 0)
