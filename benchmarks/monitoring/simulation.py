"""Plays streams of kept answers through the server's own source detectors."""

from dataclasses import replace
from itertools import count

import numpy as np

from sufficio.audit.input_features import PROPERTIES
from sufficio.calibration.fitting import fit_reference
from sufficio.calibration.harm_fit import fit_harm
from sufficio.calibration.source_normals import degradation_points, fit_normals
from sufficio.monitor.sources.source_monitor import DEFAULT_HARM_THRESHOLD
from sufficio.monitor.sources.source_state import Frame, SourceState

WARM_UP = 60
PAGES = {"harm", "frozen", "shortcut"}

_requests = count()


def reference_of(readings, *, sources=True, labels=True, black_box=False):
    """The reference that calibration fits to these readings, or would without sources, labels or the model's layers."""

    def seen_by_the_model(each):
        return replace(each, inputs=replace(each.inputs, early_layers=b"", embedding=b"")) if black_box else each

    examples = [
        replace(seen_by_the_model(each), source=each.source * sources, label=each.label if labels else None)
        for each in readings.examples
    ]
    copies, tolerated = (
        [replace(each, readings=list(map(seen_by_the_model, each.readings))) for each in group]
        for group in (readings.copies, readings.tolerated)
    )
    reference = fit_reference(examples, "", "", "", band_share=0.1)
    normals = fit_normals(reference, examples, copies, tolerated)
    return replace(reference, inputs=normals), degradation_points(reference, normals, examples, copies)


def without_family(reference, points, family):
    """The reference, with its harm estimate fitted on the other families of degradation."""
    harm = fit_harm([each for each in points if each.family != family])
    return replace(reference, inputs=replace(reference.inputs, harm=harm))


def play(reference, source, answers, state=None):
    """Yields the source's state after each answer. An image that is drawn again counts as a new frame."""
    state = state or SourceState(source, reference, DEFAULT_HARM_THRESHOLD)
    is_black_box = reference.inputs.spaces.keys() <= {PROPERTIES, "known_faults"}
    for answer in answers:
        inputs = replace(answer.inputs, early_layers=b"", embedding=b"") if is_black_box else answer.inputs
        state.add_frame(Frame(answer.seen, inputs, str(number := next(_requests)), options=number))
        yield state


def drawn(answers, length, rng):
    return [answers[place] for place in rng.integers(len(answers), size=length)]


def after_a_change(reference, source, clean, changed, length, rng):
    """As `play`, on changed answers, after some clean ones."""
    *_, state = play(reference, source, drawn(clean, WARM_UP, rng))
    return play(reference, source, drawn(changed, length, rng), state)


def with_class_mix(answers, index, share, length, rng):
    """A stream in which one predicted class has this share."""
    own, rest = ([each for each in answers if (each.seen.predicted == index) is wanted] for wanted in (True, False))
    return [drawn(own if rng.random() < share else rest, 1, rng)[0] for _ in range(length)]


def in_lots(answers, length, rng, size=10):
    """A stream in which each class comes ten at a time. Of many classes, one has only an image or two to repeat."""
    by_class = {}
    for each in answers:
        by_class.setdefault(each.seen.predicted, []).append(each)
    firsts = drawn(answers, length // size, rng)
    return [each for first in firsts for each in drawn(by_class[first.seen.predicted], size, rng)]


def with_daylight(dim, usual, bright, length, rng, period=2000):
    """A stream whose brightness swings slowly between 10% less and 10% more, as a changing blend of the three."""
    levels = np.rint(np.sin(2 * np.pi * np.arange(length) / period) + rng.uniform(-0.5, 0.5, length)).astype(int)
    return [drawn((dim, usual, bright)[level + 1], 1, rng)[0] for level in levels]
