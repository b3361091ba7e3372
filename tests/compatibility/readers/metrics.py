"""What a scrape gives, from a server that has a reference, a log with fresh labels, a candidate and a shadow port."""

import asyncio
import tempfile
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from sufficio import Auditor, calibrate
from sufficio.log.database import LogDatabase
from sufficio.log.labels import Chosen, Label, store_labels
from tests.compatibility.copies import copy_bundle, copy_sqlite_log
from tests.support.in_process import served
from tests.support.servers import fetch, wait_until
from tests.support.traffic import scene, write_dataset

# Dashboards and alerts select on these labels' values. The others' values come from the bundle.
_FIXED_VALUES = ("code", "status", "kind", "result", "signal", "direction", "cause", "le")


def entries():
    with tempfile.TemporaryDirectory() as folder:
        text = asyncio.run(_scrape(Path(folder)))
    for family in text_string_to_metric_families(text):
        # These are prometheus_client's own, and only on Linux.
        if family.name.startswith("sufficio_process_"):
            continue
        labels = [pair for sample in family.samples for pair in sample.labels.items()]
        facts = [family.type, *sorted({f"label {key}" for key, _ in labels})]
        values = {(key, float(value) if key == "le" else value) for key, value in labels if key in _FIXED_VALUES}
        yield family.name + "_total" * (family.type == "counter"), facts + [f"{k}={v}" for k, v in sorted(values)]


async def _scrape(folder):
    log = copy_sqlite_log(folder)
    # Before the start, so that the server's first count has it.
    database = LogDatabase.open(log)
    store_labels(database, [Label("red", "calibrated", "blue", Chosen.RANDOM)])
    database.close()
    # The sample's reference has no normals for sources.
    renewed = copy_bundle("calibrated", folder / "renewed")
    renewed = renewed.rename(renewed.with_name("renewed"))
    calibrate(renewed, write_dataset(folder / "images", 24, Auditor.load(renewed)))
    candidate = copy_bundle("black-box", folder)
    renewed.with_name("renewed.versions.toml").write_text(
        f'format_version = 1\nlive = "renewed"\ncandidate = "{candidate}"\n'
    )
    async with served([copy_bundle("calibrated", folder), renewed], log, shadow="127.0.0.1:0") as (client, server):
        for _ in range(6):
            await client.audit(scene(0)[0], model="renewed", source="frozen camera")
        url = f"http://{server.addresses['metrics']}/metrics"
        await asyncio.to_thread(wait_until, lambda: "sufficio_labelled_" in fetch(url)[1], 30)
        return (await asyncio.to_thread(fetch, url))[1]
