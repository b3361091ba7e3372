"""Prints audits, as a table or as lines of JSON."""

import json
from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from sufficio.offline.phrases import describe_answer, describe_mps, short_label, top_regions
from sufficio.offline.runs import FileResult
from sufficio.progress import printable
from sufficio.server.audit_service import to_json, to_response

# A log or a pipe has no width to wrap to.
_UNWRAPPED = 400


def json_line(result: FileResult, extras: Mapping[str, str]) -> str:
    if result.audit is None:
        return json.dumps({"file": str(result.file), "error": result.error})
    return json.dumps({"file": str(result.file), **to_json(to_response(result.audit)), **extras})


class AuditTable:
    def __init__(self) -> None:
        numbers = (Column(title, justify="right") for title in ("Prob.", "MPS area", "Margin"))
        words = [Column(title, overflow="fold") for title in ("File", "Prediction", "Band", "Top region (IoR)")]
        self._table = Table(*words[:2], *numbers, *words[2:], box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))

    def add(self, result: FileResult) -> None:
        cells = ["failed"]
        if audit := result.audit:
            cells = [
                describe_answer(audit),
                f"{audit.prediction.probability:.2f}",
                describe_mps(audit.mps) + f" for {short_label(audit.explained.label)}" * bool(audit.multi_label),
                f"{audit.band.margin:.2f}",
                "yes" if audit.band.flagged else "no",
                top_regions(audit, 1),
            ]
        # As Text, so that brackets in a name are not taken for markup.
        self._table.add_row(*map(Text, (printable(result.file.name), *cells)))

    def print(self) -> None:
        (Console() if Console().is_terminal else Console(width=_UNWRAPPED)).print(self._table)
