"""Audits each photo once for each change, and keeps the audits for the drift benchmarks to resample.

Run it for several streams at once to use several cores: `python -m benchmarks.monitoring.streams test:blur test:noise`.
"""

import argparse
import pickle

from benchmarks.common import WORK, bundle, photos
from benchmarks.monitoring.changes import CHANGES
from benchmarks.monitoring.logo_model import shortcut_bundle
from sufficio import Auditor

LOGO_PHOTOS = 250


def audited(split, change="clean", *, shortcut=False, limit=None):
    """Pairs of a photo's row and its audit."""
    auditor = Auditor.load(shortcut_bundle() if shortcut else bundle("resnet18"), threads=1)
    rows = photos(split)[:limit]
    identity = auditor.audit(rows[0].file).model
    folder = WORK / "streams" / f"{identity.version}-{identity.search_id}" / f"{split}-{change}"
    folder.mkdir(parents=True, exist_ok=True)
    for row in rows:
        kept = folder / f"{row.file.stem}.pickle"
        if not kept.exists():
            kept.with_suffix(".partial").write_bytes(pickle.dumps(auditor.audit(CHANGES[change](row.file))))
            kept.with_suffix(".partial").rename(kept)
        yield row, pickle.loads(kept.read_bytes())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="+", metavar="SPLIT:CHANGE")
    parser.add_argument("--shortcut", action="store_true", help="on the model that learnt the logo")
    parser.add_argument("--limit", type=int, help="only the first so many photos")
    options = parser.parse_args()
    for stream in options.streams:
        pairs = audited(*stream.split(":"), shortcut=options.shortcut, limit=options.limit)
        right = [audit.prediction.index == int(row.label) for row, audit in pairs]
        print(f"{stream}: {sum(right)} of {len(right)} right", flush=True)


if __name__ == "__main__":
    main()
