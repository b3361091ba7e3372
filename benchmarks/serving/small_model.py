"""The tests' small colour model, calibrated, for benchmarks of the server and not of a model."""

import subprocess
import sys

import onnx

from sufficio import Auditor
from sufficio_export.exporting import export
from sufficio_export.options import ExportOptions, PreprocessingOptions
from tests.support.models import LABELS, colour_model
from tests.support.traffic import write_dataset


def small_bundle(folder, scale=1 / 255):
    """Another scale gives another version."""
    folder.mkdir(parents=True)
    onnx.save(colour_model(), folder / "source.onnx")
    options = ExportOptions(labels=LABELS, preprocessing=PreprocessingOptions(scale=scale))
    export(str(folder / "source.onnx"), folder / "colours", options)
    data = write_dataset(folder / "data", 200, Auditor.load(folder / "colours"))
    subprocess.run(
        [sys.executable, "-m", "sufficio", "calibrate", folder / "colours", data], check=True, capture_output=True
    )
    return folder / "colours"
