"""The report on the shortcut model's traffic, a tenth of which the logo fools. Is the logo its first group?

The kept audits go through the server's own recorder into a real log, and `sufficio report` reads that.
"""

import shutil
import subprocess
import sys
import time
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta

import numpy as np

from benchmarks.common import WORK, publish
from benchmarks.monitoring.changes import CHANGES
from benchmarks.monitoring.drift import examples
from benchmarks.monitoring.logo_model import LOGO_CLASS, shortcut_bundle
from benchmarks.monitoring.streams import LOGO_PHOTOS, audited
from sufficio.audit.results import Evidence
from sufficio.auditing.request import AuditRequest
from sufficio.bundle.references import write_reference
from sufficio.calibration.fitting import fit_reference
from sufficio.engine.recorder import PredictedRequest, Recorder
from sufficio.engine.repository import ServedModel
from sufficio.engine.settings import EngineSettings
from sufficio.inputs.hashes import ImageName
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery
from sufficio.reporting.gallery import make_gallery
from sufficio.reporting.traffic import read_traffic


def replay(served, settings, traffic):
    recorder, start = Recorder(settings), datetime.now(UTC) - timedelta(seconds=10 * len(traffic))
    recorder.describe(served)
    recorder.log.start()
    for index, (change, row, kept) in enumerate(traffic):
        image = CHANGES[change](row.file)
        request, name = AuditRequest(image, request_id=f"{change}-{index}"), ImageName.of(image)
        prepared, moment = served.model.prepare(request), start + timedelta(seconds=10 * index)
        evidence = Evidence(**{field.name: getattr(kept, field.name) for field in fields(Evidence)})
        flagged = kept.band.margin < served.model.classifier.band_width
        monitored = served.monitor.is_new_image(name.hash)
        predicted = PredictedRequest(served, request, prepared, None, name, monitored, False, moment)
        recorder.keep_original(predicted, image)
        recorder.record(predicted, prepared.conclude(replace(evidence, band=replace(kept.band, flagged=flagged))))
    recorder.log.close(60)


def main():
    folder, rng = WORK / "logo-report", np.random.default_rng(0)
    shutil.rmtree(folder, ignore_errors=True)
    bundle = shutil.copytree(shortcut_bundle(), folder / "resnet18-shortcut")
    clean = [("clean", *pair) for pair in audited("test", shortcut=True)]
    marked = audited("test", "logo", shortcut=True, limit=LOGO_PHOTOS)
    fooled = [("logo", row, audit) for row, audit in marked if audit.prediction.index == LOGO_CLASS != int(row.label)]
    identity = clean[0][2].model
    known = examples("reference", shortcut=True)
    write_reference(bundle, fit_reference(known, identity.version, identity.search_id, "photos/reference", 0.1))
    traffic = clean + [fooled[index] for index in rng.permutation(len(fooled))[: len(clean) // 9]]
    settings = EngineSettings(threads=1, log=str(folder / "log.db"), log_images="originals")
    replay(ServedModel.load(bundle, settings), settings, [traffic[index] for index in rng.permutation(len(traffic))])

    started, page = time.perf_counter(), folder / "report.html"
    subprocess.run([sys.executable, "-m", "sufficio", "report", "--log", settings.log, "-o", page], check=True)
    seconds = time.perf_counter() - started
    database = LogDatabase.open(settings.log)
    groups = make_gallery(database, read_traffic(database, AuditQuery()), None).groups
    figures = {"audits": len(traffic), "with_the_logo": len(traffic) - len(clean), "report_seconds": round(seconds, 1)}
    counts = [
        {"crops": len(group.crops), "with_the_logo": sum(c.audit.request_id.startswith("logo") for c in group.crops)}
        for group in groups
    ]
    publish("logo-report", figures | {"groups": counts})


if __name__ == "__main__":
    main()
