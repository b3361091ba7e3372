"""False alarms and delays of the drift detectors, and the error risk, from audits that are made once and resampled.

The detectors are the server's own. Resampling repeats images on purpose, so the repeat filter is not in the way.
"""

from collections import Counter

import numpy as np

from benchmarks.common import publish, with_interval
from benchmarks.monitoring.changes import DEGRADATIONS
from benchmarks.monitoring.logo_model import LOGO_CLASS
from benchmarks.monitoring.streams import LOGO_PHOTOS, audited
from sufficio.audit.observation import Observation
from sufficio.audit.ranks import Distribution
from sufficio.calibration.evaluation import auroc, calibration_error
from sufficio.calibration.examples import Example
from sufficio.calibration.fitting import fit_reference
from sufficio.monitor.cusum import LOW_RANK, RankDetectors
from sufficio.monitor.drift_monitor import SignalSet

CLEAN_AUDITS, SPLITS, SPLITS_FOR_THE_REST, RUNS, LONGEST = 20_000, 200, 20, 500, 3000
LOGO_SHARE = 0.1


def examples(split, change="clean", **options):
    return [Example(Observation.of(audit), int(row.label)) for row, audit in audited(split, change, **options)]


def reference_of(rows):
    return fit_reference(rows, "", "", "", band_share=0.1)


def ranks_of(reference, rows):
    """Each row's area rank and its turned-over margin rank, as the detectors take them. Neither has ties here."""
    pairs = [
        (reference.areas.drift_rank(row.seen), 1 - reference.margins.rank(row.seen.predicted, row.seen.scores.margin))
        for row in rows
    ]
    return dict(zip(("area", "margin"), np.array(pairs, float).T, strict=True))


def alarms_in(ranks, reference_rows):
    watch, count = RankDetectors(reference_rows), 0
    for rank in ranks.tolist():
        watch.add(rank)
        for detector in (watch.rising, watch.low):
            if detector.firing:
                count += 1
                detector.reset()
    return count


def spread(counts):
    return {"mean": round(float(np.mean(counts)), 2), "95th_percentile": round(float(np.percentile(counts, 95)), 2)}


def false_alarms(pool, rng):
    counts, others = {"area": [], "margin": []}, Counter()
    for split in range(SPLITS):
        rows = [Example(pool[index].seen) for index in rng.permutation(len(pool))]
        reference, stream = reference_of(rows[: len(rows) // 2]), rows[len(rows) // 2 :]
        draws = rng.integers(len(stream), size=CLEAN_AUDITS)
        for signal, ranks in ranks_of(reference, stream).items():
            counts[signal].append(alarms_in(ranks[draws], reference.images))
        if split < SPLITS_FOR_THE_REST:
            others.update(other_alarms(reference, [stream[index].seen for index in draws]))
    rest = {name: count / SPLITS_FOR_THE_REST for name, count in others.items()}
    return {signal: spread(values) for signal, values in counts.items()} | {"mean_of_the_rest": rest}


def other_alarms(reference, stream):
    detectors = SignalSet(reference, seed=0)
    counts = {signal: 0 for signal, _ in detectors.by_alarm if signal not in ("mps_area", "margin")}
    for seen in stream:
        detectors.observe(seen)
        for alarm in detectors.firing:
            if alarm[0] in counts:
                counts[alarm[0]] += 1
            for detector in detectors.by_alarm[alarm]:
                detector.reset()
    return counts


def false_alarms_by_reference_size(rng):
    """Ranks do not depend on the distribution, so uniform numbers stand for an endless stream of new images."""
    figures = {}
    for size in (100, 500, 2000):
        references = (Distribution.of(rng.random(size)) for _ in range(SPLITS // 2))
        streams = ((np.searchsorted(each.values, rng.random(CLEAN_AUDITS)) + 0.5) / (size + 1) for each in references)
        figures[size] = spread([alarms_in(ranks, size) for ranks in streams])
    return figures


def delays(reference, clean, changed, share, detectors, rng):
    """Audits from the change to the alarm. The sums start where 200 clean audits left them."""
    before, after, figures = ranks_of(reference, clean), ranks_of(reference, changed), {}
    for signal, names in detectors.items():
        runs = []
        while len(runs) < RUNS:
            watch = RankDetectors(reference.images)
            for rank in rng.choice(before[signal], 200).tolist():
                watch.add(rank)
            if watch.rising.firing or watch.low.firing:
                continue
            is_changed = rng.random(LONGEST) < share
            stream = np.where(is_changed, rng.choice(after[signal], LONGEST), rng.choice(before[signal], LONGEST))
            runs.append(first_alarm(watch, names, stream.tolist()))
        quantiles = np.percentile(runs, [50, 90], method="higher").tolist()
        median, late = (value if value <= LONGEST else f"over {LONGEST}" for value in quantiles)
        figures[signal] = {"median": median, "90th_percentile": late}
    return figures


def first_alarm(watch, names, stream):
    for count, rank in enumerate(stream, 1):
        watch.add(rank)
        if any(getattr(watch, name).firing for name in names):
            return count
    return len(stream) + 1


def accuracies(reference, rows, weights=None):
    right, risks = [not row.wrong for row in rows], [reference.risk(row.seen) for row in rows]
    true, risk = (float(np.average(values, weights=weights)) for values in (right, risks))
    return {"true_accuracy": round(true, 3), "estimated_accuracy": round(1 - risk, 3)}


def risk_figures(reference, rows):
    wrong, risks = np.array([row.wrong for row in rows]), np.array([reference.risk(row.seen) for row in rows])
    signs = {"margin": -1, "probability": -1, "entropy": 1, "top_logit": -1}
    scores = {name: sign * np.array([getattr(row.seen.scores, name) for row in rows]) for name, sign in signs.items()}
    return {
        "auroc": with_interval(auroc, risks, wrong, digits=4),
        "auroc_of_single_scores": {name: round(auroc(values, wrong), 4) for name, values in scores.items()},
        "calibration_error": with_interval(calibration_error, risks, wrong),
    }


def logo_figures(rng):
    reference, clean = reference_of(examples("reference", shortcut=True)), examples("test", shortcut=True)
    marked = examples("test", "logo", shortcut=True, limit=LOGO_PHOTOS)
    fooled = [row for row in marked if row.wrong and row.seen.predicted == LOGO_CLASS]
    weights = [(1 - LOGO_SHARE) / len(clean)] * len(clean) + [LOGO_SHARE / len(fooled)] * len(fooled)
    return {
        "clean_accuracy": accuracies(reference, clean)["true_accuracy"],
        "fooled": f"{len(fooled)} of {len(marked)}",
        # The margin may raise either of its alarms.
        "delay": delays(reference, clean, fooled, LOGO_SHARE, {"area": ["low"], "margin": ["low", "rising"]}, rng),
        "delay_with_no_logo": delays(reference, clean, clean, 0, {"area": ["low"], "margin": ["low", "rising"]}, rng),
        "clean_share_of_low_ranks": round(float(np.mean(ranks_of(reference, clean)["area"] < LOW_RANK)), 3),
        **accuracies(reference, clean + fooled, weights),
    }


def main():
    rng, known, clean = np.random.default_rng(0), examples("reference"), examples("test")
    reference = reference_of(known)
    figures = {"risk": risk_figures(reference, clean), "clean": accuracies(reference, clean)}
    either = dict.fromkeys(("area", "margin"), ("low", "rising"))
    figures["clean"]["delay"] = delays(reference, clean, clean, 0, either, rng)
    for name in DEGRADATIONS:
        changed = examples("test", name)
        delay = delays(reference, clean, changed, 1, {"area": ["rising"], "margin": ["rising"]}, rng)
        figures[name] = {"delay": delay, **accuracies(reference, changed)}
    figures["logo"] = logo_figures(rng)
    figures["false_alarms"] = false_alarms(known + clean, rng)
    figures["false_alarms_by_reference_size"] = false_alarms_by_reference_size(rng)
    publish("drift", figures)


if __name__ == "__main__":
    main()
