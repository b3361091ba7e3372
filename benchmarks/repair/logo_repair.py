"""The logo shortcut from alarm to cure, on a real server: alarm, report, log export, repair, reload.

The incident's traffic is `photos/reference`, and a quarter has the logo. All that follows the reload is `photos/test`.
"""

import csv
import json
import shutil
import subprocess
import time

import numpy as np

from benchmarks.common import photos, publish, sufficio, with_interval
from benchmarks.monitoring.changes import CHANGES
from benchmarks.monitoring.drift import examples
from benchmarks.monitoring.logo_model import LOGO_CLASS, shortcut_bundle
from benchmarks.monitoring.streams import LOGO_PHOTOS, audited
from benchmarks.repair.repair_tasks import CACHE, FOLDER
from sufficio import Auditor
from sufficio.audit.observation import Observation
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.references import write_reference
from sufficio.calibration.fitting import fit_reference
from sufficio.monitor.drift_monitor import SignalSet
from sufficio.offline.server_auditor import from_response
from sufficio_client import Client
from tests.support.servers import running_server, wait_until

HERE = FOLDER / "logo"
ONE_LOGO_IN = 4


def change_of(index):
    return "logo" if index % ONE_LOGO_IN == 0 else "clean"


def send(server, rows):
    """Each response, and whether any area alarm was firing after it."""
    with Client(server.address) as client:
        for index, row in enumerate(rows):
            response = client.audit(CHANGES[change_of(index)](row.file), return_logits=True)
            yield response, bool(server.metric("sufficio_drift_alarm", signal="mps_area"))


def first_alarm(reference, observations):
    """After how many audits the area's detectors fire, if they do."""
    detectors = SignalSet(reference, seed=0)
    for count, seen in enumerate(observations, 1):
        detectors.observe(seen)
        if any(signal == "mps_area" for signal, _ in detectors.firing):
            return count
    return None


def incident(server, log):
    rows = photos("reference")
    responses, alarms = zip(*send(server, rows), strict=True)
    wait_until(lambda: not server.metric("sufficio_log_buffered"))
    with (HERE / "labels.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows(
            [("request_id", "label"), *((r.request_id, row.label) for r, row in zip(responses, rows, strict=True))]
        )
    sufficio("report", "--log", log, "-o", HERE / "report.html")
    sufficio("log", "feedback", HERE / "labels.csv", "--log", log)
    sufficio("log", "export", "--log", log, "-o", HERE / "export")
    return {"audits": len(rows), "alarm_after": alarms.index(True) + 1, "firing_at_the_end": alarms[-1]}


def errors(new):
    """On the test photos, before and after. The old model's answers are those of the drift benchmark."""
    auditor, figures = Auditor.load(new, threads=1), {}
    for change, limit in (("logo", LOGO_PHOTOS), ("clean", None)):
        rows, audits = zip(*audited("test", change, shortcut=True, limit=limit), strict=True)
        labels, before = np.array([(int(row.label), a.prediction.index) for row, a in zip(rows, audits, strict=True)]).T
        after = np.array([auditor.predict(CHANGES[change](row.file)).index for row in rows])
        figures[change] = {
            "photos": len(rows),
            "before": with_interval(np.mean, before != labels),
            "after": with_interval(np.mean, after != labels),
            "ratio": with_interval(lambda new, old: new.sum() / old.sum(), after != labels, before != labels),
            "given_the_logo_class": [int((answers == LOGO_CLASS).sum()) for answers in (before, after)],
        }
    return figures


def main():
    shutil.rmtree(HERE, ignore_errors=True)
    old = shutil.copytree(shortcut_bundle(), HERE / "old")
    new = HERE / "new"
    served = HERE / "resnet18"
    log = HERE / "log.db"
    identity = next(audited("reference", shortcut=True))[1].model
    reference = fit_reference(examples("reference", shortcut=True), identity.version, identity.search_id, "photos", 0.1)
    write_reference(old, reference)
    served.symlink_to(old)
    with running_server(
        served, "--threads", 1, "--log", log, "--log-images", "originals", stderr=subprocess.DEVNULL
    ) as server:
        figures, started = {"incident": incident(server, log)}, time.perf_counter()
        options = ["--select", "mps", "--threads", 1, "--cache", CACHE, "--report", HERE / "repair.html", "--json"]
        repair = json.loads(sufficio("repair", "mid", old, HERE / "export", "-o", new, *options))
        figures["repair"] = {"seconds": round(time.perf_counter() - started)} | {
            key: repair[key] for key in ("images", "mid", "calibration")
        }
        (HERE / "next").symlink_to(new)
        (HERE / "next").replace(served)
        wait_until(lambda: server.metric("sufficio_reference_images", version=open_bundle(new).version))
        responses, alarms = zip(*send(server, photos("test")[:LOGO_PHOTOS]), strict=True)
    # A reload starts the detectors afresh, on a small reference. The old one of 500 is the sterner test.
    kept = {
        change: [a for _, a in audited("test", change, shortcut=True, limit=LOGO_PHOTOS)]
        for change in ("logo", "clean")
    }
    unrepaired = [Observation.of(kept[change_of(index)][index]) for index in range(LOGO_PHOTOS)]
    figures["after_the_reload"] = {
        "audits": len(responses),
        "with_an_alarm_firing": sum(alarms),
        "alarm_by_the_old_reference": first_alarm(
            reference, (Observation.of(from_response(each)) for each in responses)
        ),
        "the_same_for_the_old_model": first_alarm(reference, unrepaired),
    }
    publish("logo-repair", figures | {"errors": errors(new)})


if __name__ == "__main__":
    main()
