"""Seeded mutation fuzzing of our own parsers. A parser may answer, or raise one of our errors, and nothing else."""

import contextlib
import json
import shutil

import numpy as np

from sufficio import Auditor
from sufficio.bundle.reading import open_bundle
from sufficio.errors import SufficioError
from sufficio.inputs.datasets import class_indices, read_dataset
from sufficio.oip.tensors import from_raw
from sufficio.server.cloud_events import CloudEvent
from sufficio.server.tensor_images import images_in
from tests.support.events import BODIES, HEADERS, as_bytes
from tests.support.images import encode, patch_image

_ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    48,
    2**70,
    1e308,
    -1e-320,
    float("nan"),
    "",
    "\0",
    "\ud800",
    "x" * 300,
    "BYTES",
    [],
    {},
    [[]],
    [1, "a"],
    [0, 0],
]
_ODD_BYTES = [
    b"\0",
    b'"',
    b";",
    b",",
    b"\r",
    b"\n",
    b"\xff\xff\xff\xff",
    b"\xef\xbb\xbf",
    b"\\",
    b"../",
    b"C:",
    b"[" * 2000,
    b"9" * 5000,
]


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        # Headers come first, and are where the parsing is.
        start = rng.randrange(min(len(data), rng.choice([100, 10**9])) + 1)
        data[start : start + rng.choice([0, 1, 1, 4, 40, 10**9])] = rng.choice(
            [b"", rng.randbytes(1), rng.choice(_ODD_BYTES)]
        )
    return bytes(data)


def mutate_value(value, rng):
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
        return rng.choice(_ODD_VALUES)
    changed, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del changed[key]
    else:
        changed[key] = mutate_value(value[key], rng)
    return changed


def mutate_json(value, rng):
    if isinstance(value, bytes) or rng.random() < 0.3:
        return mutate_bytes(as_bytes(value), rng)
    return as_bytes(mutate_value(value, rng))


class Targets:
    """Each method makes one damaged input and follows it as far as an audit."""

    NAMES = ("manifest", "reference", "label_file", "region_mask", "tensor", "cloud_event")

    def __init__(self, calibrated, folder):
        self._source, self._folder = calibrated, folder
        self._bundle = shutil.copytree(calibrated, folder / "bundle")
        self._auditor = Auditor.load(calibrated, threads=1)
        self._preprocessing = open_bundle(calibrated).manifest.preprocessing
        self._masks = [encode(np.tri(48, dtype=np.uint8), kind) for kind in ("PNG", "TIFF", "BMP", "GIF")]

    def survives(self, name, rng):
        """Whether the input was accepted. Any error but ours is a crash, and is raised."""
        with contextlib.suppress(SufficioError):
            getattr(self, name)(rng)
            return True
        return False

    def manifest(self, rng):
        self._audit_with_damaged("manifest.json", rng)

    def reference(self, rng):
        self._audit_with_damaged(next(self._source.glob("references/*.json")).relative_to(self._source), rng)

    def label_file(self, rng):
        text = rng.choice(["file,label,split\na.png,red,test\n", 'Title\r\nFile;Label;Mask\r\n"x\\a.png";2;m.png\r\n'])
        (self._folder / "labels.csv").write_bytes(mutate_bytes(text.encode(rng.choice(["utf-8", "utf-16"])), rng))
        class_indices(read_dataset(self._folder / "labels.csv"), self._auditor.labels)

    def region_mask(self, rng):
        self._auditor.audit(patch_image(), budget=0, region_mask=mutate_bytes(rng.choice(self._masks), rng))

    def tensor(self, rng):
        datatype = rng.choice(["UINT8", "INT64", "FP16", "FP32", "FP64", "BOOL", "BYTES", "INT4"])
        shape = [rng.choice([-1, 0, 1, 1, 3, 3, 48, 48, 48, 2**62]) for _ in range(rng.randint(0, 5))]
        shape = rng.choice([shape, [1, 3, 48, 48], [48, 48, 3], [1]])
        raw = rng.randbytes(rng.choice([1, 2, 4, 8]) * min(abs(np.prod(shape, dtype=object)), 10**5))
        if datatype == "BYTES":
            raw = mutate_bytes(len(self._masks[0]).to_bytes(4, "little") + self._masks[0], rng)
        self._audit_each(images_in(from_raw(raw, datatype, shape), self._preprocessing))

    def cloud_event(self, rng):
        headers = {name.lower(): value for name, value in HEADERS.items()} | {"ce-id": "1"}
        body = rng.choice([*BODIES.values()])
        if rng.random() < 0.3 and not isinstance(body, bytes):
            headers, body = {"content-type": "application/cloudevents+json"}, {"id": "1", "type": "t", "data": body}
        self._audit_each(CloudEvent.read(headers, mutate_json(body, rng)).request(self._preprocessing)[1])

    def _audit_each(self, images):
        for image in images:
            self._auditor.audit(image, budget=0)

    def _audit_with_damaged(self, name, rng):
        (self._bundle / name).write_bytes(mutate_json(json.loads((self._source / name).read_text()), rng))
        try:
            Auditor.load(self._bundle, threads=1).audit(patch_image(), budget=3 if name == "manifest.json" else None)
        finally:
            shutil.copyfile(self._source / name, self._bundle / name)
