"""Measured accuracy's confidence sequence, and its gauges from a real log."""

from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from scipy import stats

from sufficio.log import schema
from sufficio.log.database import LogDatabase
from sufficio.log.label_tally import tally_labels
from sufficio.log.labels import Label, store_labels
from sufficio.log.metrics import LogMetrics
from sufficio.monitor.confidence_sequence import confidence_sequence
from tests.compatibility.copies import copy_sqlite_log
from tests.support.logs import rows_of


def wilson(right, count):
    centre, half = right + 1.96**2 / 2, 1.96 * np.sqrt(right * (count - right) / count + 1.96**2 / 4)
    return (centre - half) / (count + 1.96**2), (centre + half) / (count + 1.96**2)


@pytest.mark.parametrize("accuracy", [0.6, 0.9])
def test_the_sequence_holds_when_read_after_every_label_and_a_wilson_interval_does_not(accuracy):
    right = (np.random.default_rng(0).random((2000, 300)) < accuracy).cumsum(axis=1)
    counts = np.broadcast_to(np.arange(1, 301), right.shape)
    seen, places = np.unique(1000 * right + counts, return_inverse=True)

    def share_that_ever_missed(interval):
        bounds = np.array([interval(*divmod(int(each), 1000)) for each in seen])
        missed = (accuracy < bounds[:, 0]) | (accuracy > bounds[:, 1])
        return missed[places].reshape(right.shape).any(axis=1).mean()

    # Above 1%, since an interval that is merely wide would also hold.
    assert 0.01 < share_that_ever_missed(confidence_sequence) <= 0.05
    assert share_that_ever_missed(wilson) > 0.25


@pytest.mark.parametrize(("right", "count"), [(1, 2), (1, 10**7), (60, 100), (9_000_000, 10**7)])
def test_at_each_bound_the_mixture_is_twenty_times_as_likely(right, count):
    low, high = confidence_sequence(right, count)
    assert low < right / count < high
    # Under a uniform prior, every number of successes is as likely as any other.
    assert stats.binom.pmf(right, count, high) * (count + 1) == pytest.approx(0.05, rel=0.01)
    assert stats.binom.pmf(right, count, low) * (count + 1) == pytest.approx(0.05, rel=0.01)


def test_no_labels_or_all_of_one_kind():
    assert confidence_sequence(0, 0) == (0, 1)
    edge = (0.05 / 11) ** (1 / 10)
    assert confidence_sequence(10, 10) == pytest.approx((edge, 1))
    assert confidence_sequence(0, 10) == pytest.approx((0, 1 - edge))


@pytest.fixture
def measure(log, tmp_path):
    """Logs and labels audits, given as (request id, source, whether right), and gives the gauges by name and source."""
    (tmp_path / "sample").mkdir()
    template = replace(rows_of(copy_sqlite_log(tmp_path / "sample"))[0], class_index=0)
    fields = {each.name: getattr(template, each.name) for each in schema.audits.c}
    model = {"model": template.model, "version": template.version, "labels": ["good", "bad"]}

    def run(audits, since=None):
        rows = [fields | {"id": str(i), "request_id": each[0], "source": each[1]} for i, each in enumerate(audits)]
        labels = {request: Label(request, template.model, "good" if right else "bad") for request, _, right in audits}
        with closing(LogDatabase(log)) as database:
            database.prepare()
            with database.transaction() as connection:
                connection.execute(schema.audits.insert(), rows)
                connection.execute(schema.models.insert(), model)
            store_labels(database, labels.values())
            metrics = LogMetrics(lambda: True, lambda: 0)
            metrics.set_tallies(tally_labels(database, since))
        samples = (sample for family in metrics.collect() for sample in family.samples if "labelled" in sample.name)
        return {(each.name.removeprefix("sufficio_"), each.labels.get("source")): each.value for each in samples}

    return run


def test_the_model_and_each_source_get_counts_and_bounds(measure):
    awkward = 'dock "7"\\\n<b>'
    audits = [(f"a{i}", awkward, i < 30) for i in range(60)] + [(f"b{i}", "", i < 38) for i in range(40)]
    gauges = measure(audits)
    for prefix, source, right, count in ("", None, 68, 100), ("source_", awkward, 30, 60), ("source_", "", 38, 40):
        names = "audits", "right_audits", "accuracy_low", "accuracy_high"
        got = [gauges[f"{prefix}labelled_{name}", source] for name in names]
        assert got == [count, right, *confidence_sequence(right, count)]


def test_a_request_that_was_retried_under_another_source_counts_once(measure):
    gauges = measure([("same", "dock", True), ("same", "gate", True)])
    counts = {source: value for (name, source), value in gauges.items() if name.endswith("labelled_audits")}
    assert counts == {None: 1, "dock": 1}


def test_only_the_sources_with_most_labels_get_gauges_and_the_model_counts_all(measure):
    audits = [(f"r{i}", f"cam{i:03}", True) for i in range(250)] + [("again", "cam249", False)]
    gauges = measure(audits)
    sources = {source for name, source in gauges if name == "source_labelled_accuracy_high"}
    assert sources == {f"cam{i:03}" for i in [*range(199), 249]}
    assert gauges["labelled_audits", None] == 251


def test_labels_from_before_the_window_give_no_gauges(measure):
    assert measure([("old", "dock", False)], since=datetime.now(UTC) + timedelta(hours=1)) == {}
