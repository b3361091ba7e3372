"""Scores the incidents that `sufficio report` finds in staged windows.

Its one argument is the split. Tune on `train`; only `test`, the default, is published.
"""

import sys
from contextlib import closing
from statistics import median

from benchmarks.common import publish
from benchmarks.monitoring.staging import SOUND_FRAMES, stage, windows
from sufficio.incidents.finding import find_incidents
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery, read_audits
from sufficio.log.summaries import model_windows


def score(window):
    with closing(LogDatabase.open(stage(window))) as database:
        incidents = find_incidents(database, model_windows(database, AuditQuery()))
        onsets = [
            sum(audit.time < part.since for audit in read_audits(database, AuditQuery(source=part.source)))
            - SOUND_FRAMES
            for incident in incidents[:1]
            for part in incident.by_source
        ]
    found = [{"sources": list(each.sources), "kind": each.kind, "causes": list(each.causes)} for each in incidents]
    return {
        "model": window.model,
        "what": window.what,
        "broken": list(window.broken),
        "found": found,
        # One incident, with every broken camera and no other.
        "right_sources": [each["sources"] for each in found] == [list(window.broken)],
        "right_cause": bool(found) and found[0]["causes"][0] == window.cause,
        "frames_late": onsets,
    }


def main(split="test"):
    rows = [score(window) for window in windows(split) if split == "test" or "mobilenet" in window.model]
    staged, clean = [row for row in rows if row["broken"]], [row for row in rows if not row["broken"]]
    late = [abs(frames) for row in staged if row["right_sources"] for frames in row["frames_late"]]
    figures = {
        "incidents": len(staged),
        "right_sources": sum(row["right_sources"] for row in staged),
        "right_cause_first": sum(row["right_cause"] for row in staged),
        "median_frames_off_the_onset": median(late),
        "within_three_frames": round(sum(frames <= 3 for frames in late) / len(late), 3),
        "clean_windows": len(clean),
        "clean_windows_with_an_incident": sum(bool(row["found"]) for row in clean),
        "misses": [
            row
            for row in rows
            if (not (row["right_sources"] and row["right_cause"]) if row["broken"] else row["found"])
        ],
    }
    if split == "test":
        publish("incidents", figures)
    else:
        print(*(f"{name}: {value}" for name, value in figures.items()), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
