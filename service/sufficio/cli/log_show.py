"""`sufficio log show`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer
from pydantic_core import to_json

from sufficio.bundle.classes import Classes
from sufficio.bundle.names import short_name
from sufficio.cli import options
from sufficio.errors import InvalidInputError
from sufficio.log.database import DEFAULT_LOG, LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.images import NO_IMAGES_ADVICE
from sufficio.log.labels import how_chosen
from sufficio.log.lookup import find_audit_ids
from sufficio.log.queries import AuditQuery, logged_classes, nothing_matches, read_audits
from sufficio.log.times import parse_time
from sufficio.progress import printable, say
from sufficio.reporting.pictures import AuditPictures
from sufficio.reporting.request_facts import request_facts
from sufficio.text import aligned

_PICTURE_PIXELS = 512
_NOT_PRINTED = ("mask", "crop", "evidence", "early_layers", "embedding")


def show(
    key: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="A request id, or an image's SHA-256. Without it, audits are listed."),
    ] = None,
    log: options.LogOption = DEFAULT_LOG,
    model: options.ModelOption = None,
    source: options.SourceOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    predicted: Annotated[str | None, typer.Option("--class", metavar="NAME", help="Only this predicted class.")] = None,
    flagged: Annotated[bool, typer.Option("--flagged", help="Only predictions in the near-zero logit band.")] = False,
    min_risk: Annotated[
        float | None, typer.Option(min=0, max=1, help="Only audits with at least this error risk.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The most audits to show, the newest.")] = 20,
    evidence: Annotated[Path | None, typer.Option(metavar="DIR", help="Write each audit's pictures here.")] = None,
    images: options.ImagesOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each audit as a line of JSON.")] = False,
) -> None:
    """Show one request with its evidence, or list the newest ones."""
    with closing(LogDatabase.open(log)) as database:
        ids = None if key is None else find_audit_ids(database, key)
        if ids == []:
            raise InvalidInputError(
                f"no audit in {database.name} has the request id or image hash {key!r}. It may have expired or been "
                "unmonitored; without an id, this lists what there is"
            )
        window = parse_time(since), parse_time(until), model, None, source
        query = AuditQuery(*window, ids=ids, predicted=predicted, flagged=flagged or None, min_risk=min_risk)
        if not (audits := list(read_audits(database, query, limit=limit, with_evidence=True, with_inputs=True))):
            raise nothing_matches(database)
        classes, chosen = logged_classes(database), how_chosen(database, [audit.request_id for audit in audits])
        if as_json:
            for audit in audits:
                values = {
                    each.name: getattr(audit, each.name) for each in fields(audit) if each.name not in _NOT_PRINTED
                }
                print(to_json(values | {"chosen": chosen.get((audit.request_id, audit.model))}).decode())
        elif key is None:
            _print_table(audits)
        else:
            for audit in audits:
                own = classes.get((audit.model, audit.version), Classes())
                facts = request_facts(audit, own, chosen.get((audit.request_id, audit.model)))
                print(*(printable(f"{name:18} {text}") for name, text in facts.items()), "", sep="\n")
        if evidence:
            _write_pictures(audits, AuditPictures(database, audits, images), evidence)


def _print_table(audits: Sequence[LoggedAudit]) -> None:
    rows = [("Time (UTC)", "Source", "Prediction", "Risk", "Band", "MPS area", "Label", "Request id")]
    for audit in audits:
        risk, area = ("-" if share is None else f"{share:.1%}" for share in (audit.error_risk, audit.area))
        start = f"{audit.time:%Y-%m-%d %H:%M:%S}", audit.source or "-", short_name(audit.label)
        rows.append((*start, risk, "in" if audit.flagged else "-", area, audit.true_label or "-", audit.request_id))
    print(*aligned([list(map(printable, row)) for row in rows]), sep="\n")


def _write_pictures(audits: Sequence[LoggedAudit], pictures: AuditPictures, folder: Path) -> None:
    """Files are named for the audit's own id, since a request id is a caller's text."""
    written = []
    for audit in audits:
        seen = pictures.evidence(audit, _PICTURE_PIXELS)
        for ending, picture in (("", seen.picture), ("-passed", seen.passed)):
            if picture:
                folder.mkdir(parents=True, exist_ok=True)
                picture.save(file := folder / f"{audit.id}{ending}.png")
                written.append(file.name)
    if not written:
        raise InvalidInputError(f"the log keeps no picture of this; {NO_IMAGES_ADVICE}")
    say(f"Wrote {len(written):,} pictures to {folder}, such as {written[0]}.")
