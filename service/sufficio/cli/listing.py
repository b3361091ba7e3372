"""Prints audits, as a table or as lines of JSON."""

import json
from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from sufficio.cli.auditors import FileResult
from sufficio.offline.phrases import describe_mps, short_label, top_regions
from sufficio.progress import printable
from sufficio.server.messages import to_json

# A log or a pipe has no width to wrap to.
_UNWRAPPED = 400


def json_line(result: FileResult, pictures: Mapping[str, str]) -> str:
    if result.response is None:
        return json.dumps({"file": str(result.file), "error": result.error})
    fields = to_json(result.response)
    # These were fetched only to be drawn.
    fields["mps"].pop("mask", None)
    fields["attribution"].pop("heat_map", None)
    return json.dumps({"file": str(result.file), **fields, **pictures})


class AuditTable:
    def __init__(self) -> None:
        numbers = (Column(title, justify="right") for title in ("Prob.", "MPS area", "Margin"))
        words = [Column(title, overflow="fold") for title in ("File", "Prediction", "Band", "Top region (IoR)")]
        self._table = Table(*words[:2], *numbers, *words[2:], box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))

    def add(self, result: FileResult) -> None:
        cells = ["failed"]
        if response := result.response:
            cells = [
                short_label(response.prediction.label),
                f"{response.prediction.probability:.2f}",
                describe_mps(response.mps),
                f"{response.band.margin:.2f}",
                "yes" if response.band.flagged else "no",
                top_regions(response, 1),
            ]
        # As Text, so that brackets in a name are not taken for markup.
        self._table.add_row(*map(Text, (printable(result.file.name), *cells)))

    def print(self) -> None:
        (Console() if Console().is_terminal else Console(width=_UNWRAPPED)).print(self._table)
