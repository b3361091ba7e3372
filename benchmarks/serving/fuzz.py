"""Fuzzes each of our parsers for a bounded time. A crash is listed with the seed that repeats it."""

import argparse
import itertools
import random
import tempfile
import time
from pathlib import Path

from benchmarks.common import publish
from benchmarks.serving.small_model import small_bundle
from tests.support.fuzzing import Targets


def fuzz(targets, name, seconds):
    deadline, accepted, slowest, crashes = time.monotonic() + seconds, 0, 0.0, {}
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
        started = time.monotonic()
        try:
            accepted += targets.survives(name, random.Random(seed))
        except Exception as error:
            crashes.setdefault(f"{type(error).__name__}: {ascii(str(error))[:60]}", seed)
        slowest = max(slowest, time.monotonic() - started)
    return {"inputs": seed + 1, "accepted": accepted, "slowest_seconds": round(slowest, 2), "crashes": crashes}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="for each parser")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as scratch:
        targets = Targets(small_bundle(Path(scratch, "model")), Path(scratch))
        publish("fuzz", {"seconds_each": seconds} | {name: fuzz(targets, name, seconds) for name in Targets.NAMES})


if __name__ == "__main__":
    main()
