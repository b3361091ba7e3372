"""The refit, the rule, and writing a head into a graph."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from sufficio import Auditor
from sufficio.audit.baselines import make_maskable
from sufficio.audit.decision import DecisionRule
from sufficio.audit.probes import MapRequest, Probe
from sufficio.audit.settings import Baseline
from sufficio.bundle.reading import open_bundle
from sufficio.repair import refit
from sufficio.repair.data import EmbeddedImages
from sufficio.repair.head import LinearHead, read_head
from sufficio.repair.head_selection import CandidateHead, HeadMetrics, HeadSelector, best
from sufficio.repair.options import LEAST_GAIN
from sufficio.repair.refit import RefitStart, balancing, refits
from sufficio.repair.suspects import in_band
from sufficio.repair.writing import copy_with_head
from sufficio.runtime.onnx_backend import OnnxBackend
from tests.support.biased import tinted, tinted_model

CLASS_LISTS = st.lists(st.integers(0, 6), min_size=20, max_size=120).map(np.array)


def noisy_classes(rows=400, features=8):
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(rows, features)).astype(np.float32)
    return embeddings, (embeddings[:, 0] - 0.5 * embeddings[:, 1] + rng.normal(0, 0.7, rows) > 0.4).astype(np.intp)


def zero_head(outputs, features=8, threshold=None):
    return LinearHead(np.zeros((outputs, features), np.float32), np.zeros(outputs, np.float32), DecisionRule(threshold))


@pytest.mark.parametrize(("outputs", "threshold"), [(2, None), (1, None), (1, 0.2), (2, 0.9)])
def test_a_fresh_head_is_scikit_learns_l1_fit_at_any_threshold(outputs, threshold):
    embeddings, classes = noisy_classes()
    weights, standard = balancing(classes), (embeddings - embeddings.mean(axis=0)) / embeddings.std(axis=0)
    fits = [
        fit
        for fit in refits(zero_head(outputs, 8, threshold), embeddings, classes, weights)
        if fit.start is RefitStart.FRESH
    ]
    assert len(fits) == 3
    for fit in fits:
        theirs = LogisticRegression(C=1 / fit.penalty, l1_ratio=1, solver="liblinear", intercept_scaling=1e3, tol=1e-7)
        theirs.fit(standard, classes, weights)
        assert np.diff(fit.head.scores(embeddings))[:, 0] == pytest.approx(theirs.decision_function(standard), abs=0.03)
        assert ((fit.head.weight[-1] == 0) == (theirs.coef_[0] == 0)).all()


def test_a_head_of_many_classes_keeps_what_the_rows_do_not_speak_against():
    """Feature 0 sends any image to class 0. The rows have under half of the classes."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(200, 32))
    means[:, 0] = 0

    def images(classes):
        embeddings = means[classes] + rng.normal(0, 0.4, (len(classes), 32))
        embeddings[:, 0] = np.arange(len(classes)) % 5 == 0
        return embeddings.astype(np.float32)

    weight = means / 2
    weight[0, 0] = 20
    old = LinearHead(weight.astype(np.float32), -np.square(means).sum(axis=1, dtype=np.float32) / 4)
    known = rng.integers(90, size=200)
    every = np.arange(200)
    fits = list(refits(old, images(known), known, balancing(known)))
    assert {fit.start for fit in fits} == {RefitStart.OLD_HEAD}
    assert old.evaluate(images(every), every).is_right.mean() < 0.82
    assert fits[-1].head.evaluate(images(every), every).is_right.mean() > 0.97
    assert (fits[-1].head.weight[90:] == old.weight[90:]).all()


def test_a_sample_of_a_large_set_gives_much_the_same_head(monkeypatch):
    embeddings, classes = noisy_classes(6000)
    weights = balancing(classes, (embeddings[:, 2] > 1.8).astype(np.intp))
    *_, whole = refits(zero_head(1), embeddings, classes, weights)
    monkeypatch.setattr(refit, "MOST_ROWS", 2000)
    *_, sampled = refits(zero_head(1), embeddings, classes, weights)
    assert 0 < np.abs(whole.head.weight - sampled.head.weight).max() < 0.25


@given(CLASS_LISTS, st.integers(1, 5))
def test_balancing_favours_rare_cells_and_ignores_order(classes, count):
    rng = np.random.default_rng(count)
    clusters, order = rng.integers(count, size=len(classes)), rng.permutation(len(classes))
    weights = balancing(classes, clusters)
    assert weights.sum() == pytest.approx(1)
    assert balancing(classes[order], clusters[order]) == pytest.approx(weights[order])
    for own in (classes == each for each in np.unique(classes)):
        sizes = np.bincount(clusters[own])[clusters[own]]
        assert (np.diff(weights[own][np.argsort(sizes)]) <= 1e-12).all()


@given(CLASS_LISTS, st.sampled_from([0.1, 0.3, 1]))
def test_the_band_is_nearest_zero_within_each_class(classes, share):
    leads = np.random.default_rng(0).normal(classes, 1 + classes).astype(np.float32)
    band = in_band(leads, classes, share)
    assert abs(band.sum() - share * len(classes)) <= 4
    for own in (classes == each for each in np.unique(classes)):
        assert np.abs(leads[own & band]).max(initial=0) <= np.abs(leads[own & ~band]).min(initial=np.inf)


@given(CLASS_LISTS)
def test_the_rule_ignores_confidence_and_prefers_right_answers(classes):
    embeddings = np.eye(7, dtype=np.float32)[classes] + np.random.default_rng(0).normal(
        0, 0.1, (len(classes), 7)
    ).astype(np.float32)
    examples = EmbeddedImages([], [], classes, embeddings)
    selector, eye, zeros = HeadSelector.over(examples, examples), np.eye(7, dtype=np.float32), np.zeros(7, np.float32)
    right, surer, wrong = (
        selector.judge("", LinearHead(weight, zeros)).metrics.score
        for weight in (eye, 50 * eye, np.roll(eye, 1, axis=0))
    )
    assert right == pytest.approx(surer, abs=1e-4)
    assert wrong < 0.2 < 0.8 < right
    assert min(np.bincount(cells).min() for cells in selector.cells) >= 3


def test_the_best_of_many_sound_heads_wins_by_luck_and_does_not_help():
    embeddings, classes = noisy_classes(200)
    examples, rng = EmbeddedImages([], [], classes, embeddings), np.random.default_rng(0)
    selector, truth = HeadSelector.over(examples, examples), np.array([[1, -0.5, 0, 0, 0, 0, 0, 0]], np.float32)
    old, poor = (selector.judge("", LinearHead(truth, np.float32([bias]))) for bias in (-0.4, -1.4))
    tried = [
        selector.judge("", LinearHead(truth + rng.normal(0, 0.1, 8).astype(np.float32), old.head.bias))
        for _ in range(100)
    ]
    assert best(tried).metrics.score > old.metrics.score + LEAST_GAIN / 2
    assert selector.gain(old, tried).mean < (best(tried).metrics.score - old.metrics.score) / 2
    assert (selector.gain(old, tried).helps, selector.gain(poor, tried).helps) == (False, True)


@pytest.mark.parametrize(("lead", "start"), [(0.01, RefitStart.OLD_HEAD), (0.03, RefitStart.FRESH)])
def test_a_fresh_head_must_win_clearly(lead, start):
    fresh, changed = (
        CandidateHead("", zero_head(1), HeadMetrics(score, 0, 0, 0), np.zeros((1, 1)), each)
        for score, each in ((0.7 + lead, RefitStart.FRESH), (0.7, RefitStart.OLD_HEAD))
    )
    assert best([fresh, changed]).start is start


def test_a_shortcut_shows_in_a_rare_groups_small_leads_before_it_shows_in_errors():
    rng, classes = np.random.default_rng(0), np.arange(200) % 2
    grounds = classes ^ (np.arange(200) < 12)
    embeddings = (np.stack([2 * classes - 1, 2 * grounds - 1], 1) + rng.normal(0, 0.05, (200, 2))).astype(np.float32)
    examples = EmbeddedImages([], [], classes, embeddings)
    selector = HeadSelector.over(examples, examples)
    leaning, sound = (selector.judge("", LinearHead(np.float32([[1, ground]]), np.float32([0]))) for ground in (0.4, 0))
    assert leaning.metrics.accuracy == sound.metrics.accuracy == 1
    assert (selector.gain(leaning, [sound]).helps, selector.gain(sound, [leaning]).helps) == (True, False)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"outputs": 1},
        {"bias": "none"},
        {"outputs": 3, "bias": "shared"},
        {"head": "conv"},
        {"head": "conv", "bias": "none"},
        {"head": "matmul"},
        {"head": "matmul", "bias": "none"},
        {"dtype": np.float16},
    ],
    ids=str,
)
def test_a_written_head_gives_the_audit_of_a_model_exported_with_it(form, make_bundle, tmp_path):
    slopes = np.random.default_rng(0).normal(0, 4, (form.get("outputs", 2), 3))
    wanted = make_bundle(tinted_model(slopes, **form | {"bias": "own"}))
    bundle = open_bundle(make_bundle(tinted_model(**form)))
    for name, head in (("once", zero_head(len(slopes), 3)), ("twice", read_head(open_bundle(wanted))[0])):
        (tmp_path / name).mkdir()
        trunk, bundle = read_head(bundle)[1], copy_with_head(bundle, head, tmp_path / name)
        assert read_head(bundle)[1] == trunk
    picture = tinted(1, 0, np.random.default_rng(0))
    ours, theirs = (Auditor.load(folder, threads=1).audit(picture) for folder in (bundle.folder, wanted))
    assert ours.logits == pytest.approx(theirs.logits, abs=1e-2 if "dtype" in form else 1e-5)
    assert ours.attribution.heat_map == pytest.approx(theirs.attribution.heat_map, abs=1e-3)
    assert (ours.embedding == theirs.embedding).all()


def test_the_proxy_gets_the_head_too(resnet18, tmp_path):
    old = open_bundle(resnet18)
    head = read_head(old)[0]
    new = copy_with_head(old, LinearHead(head.weight[::-1], head.bias[::-1].copy()), tmp_path)
    maskable = make_maskable(np.random.default_rng(0).normal(size=(3, 224, 224)).astype(np.float32), Baseline.ZERO)
    for file in ("model.onnx", "proxy.onnx"):
        before, after = (
            OnnxBackend(bundle.folder / file, bundle.manifest, 1).run([(maskable, Probe(map=MapRequest()))])[0]
            for bundle in (old, new)
        )
        assert after.logits == pytest.approx(before.logits[::-1], abs=1e-4)
        assert after.map == pytest.approx(before.map, abs=1e-4)
