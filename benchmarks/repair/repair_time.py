"""A repair of `faces` from an empty cache, beside embedding it once with ONNX Runtime and nothing else."""

import csv
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import publish
from benchmarks.repair.repair_tasks import task
from benchmarks.repair.repairs import EMBEDDERS, command
from sufficio.bundle.reading import open_bundle
from sufficio.inputs.tensors import to_tensor, upright_rgb
from sufficio.repair.embedder import HubEncoder
from sufficio.runtime.sessions import open_session
from sufficio.studies.compute import ComputeOptions

SAMPLED = 128


def seconds_for(embed, files, batch):
    started = time.perf_counter()
    for start in range(0, len(files), batch):
        embed([Path(file).read_bytes() for file in files[start : start + batch]])
    return time.perf_counter() - started


def main():
    bundle, table = task("faces", 0)
    with table.open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    files = [row["file"] for row in rows]
    manifest = open_bundle(bundle).manifest
    session = open_session(bundle / "model.onnx", 1)

    def embed(images):
        tensors = np.stack([to_tensor(upright_rgb(image), manifest.preprocessing) for image in images])
        session.run([manifest.graph.embedding], {manifest.graph.input: tensors})

    # Half before and half after, so that a change in the machine's speed touches both sides.
    once = seconds_for(embed, files[::2], 4)
    with tempfile.TemporaryDirectory() as cache:
        mid = command("timed", "mid", bundle, table, cache=Path(cache))[0]["seconds"]
    once += seconds_for(embed, files[1::2], 4)
    options = ["--generator", "none", "--embedder"]
    own, hub = (
        command("timed", "sage", bundle, table, *options, name)[0]["seconds"] for name in ("none", EMBEDDERS["faces"])
    )
    dinov2, training = HubEncoder(EMBEDDERS["faces"], ComputeOptions()), sum(row["split"] == "train" for row in rows)
    second = (
        seconds_for(lambda images: dinov2.encode([*map(dinov2.prepare, images)]), files[:SAMPLED], 32)
        * training
        / SAMPLED
    )
    figures = {"embedding_once": once, "mid": mid, "sage_with_embeddings_cached": hub, "the_same_with_no_embedder": own}
    figures["dinov2_on_the_training_rows_from_a_sample"] = second
    publish(
        "repair-time",
        {
            "seconds": {name: round(value) for name, value in figures.items()},
            "mid_over_embedding": round(mid / once, 2),
        },
    )


if __name__ == "__main__":
    main()
