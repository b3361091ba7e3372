"""Runs Alibi Detect's online MMD on kept features, in its own environment: `python alibi_worker.py IN.npz OUT.json`.

Its own bootstrap for one false alarm in 100,000 would need millions of samples. So its threshold is the largest
statistic over 100,000 clean requests, drawn from the very images that it is then tested on, which favours it.
"""

import json
import sys
import time

import numpy as np

WINDOW, CLEAN_REQUESTS, RUNS, WARM_UP, LONGEST = 10, 100_000, 20, 20, 200


def main():
    import torch
    from alibi_detect.cd import MMDDriftOnline

    torch.set_num_threads(1)
    rng, streams = np.random.default_rng(0), dict(np.load(sys.argv[1]))
    reference, clean = streams.pop("reference"), streams.pop("clean")
    detector = MMDDriftOnline(
        reference, ert=100, window_size=WINDOW, backend="pytorch", n_bootstraps=200, verbose=False
    )

    def scores(rows, count):
        return (detector.score(rows[place]) for place in rng.integers(len(rows), size=count))

    started = time.process_time()
    threshold = max(scores(clean, CLEAN_REQUESTS))
    milliseconds = 1000 * (time.process_time() - started) / CLEAN_REQUESTS
    delays = {name: [] for name in streams}
    for name, rows in streams.items():
        for _ in range(RUNS):
            max(scores(clean, WARM_UP))
            alarms = (count for count, score in enumerate(scores(rows, LONGEST), 1) if score > threshold)
            delays[name].append(next(alarms, LONGEST + 1))
    with open(sys.argv[2], "w") as stream:  # noqa: PTH123
        json.dump({"milliseconds": milliseconds, "delays": delays}, stream)


if __name__ == "__main__":
    main()
