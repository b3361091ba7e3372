"""The options that choose a part of the audit log."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from sufficio.errors import InvalidInputError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

LogOption = Annotated[str, typer.Option(envvar="SUFFICIO_LOG", metavar="URL", help="The server's --log.")]
ModelOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this model's audits.")]
VersionOption = Annotated[str | None, typer.Option(metavar="HASH", help="Only this model version's.")]
SourceOption = Annotated[str | None, typer.Option(metavar="TAG", help="Only this source's.")]
SinceOption = Annotated[str | None, typer.Option(metavar="T", help="As 90m, 2d or 2026-12-25T14:00 (UTC).")]
UntilOption = Annotated[str | None, typer.Option(metavar="T", help="In the same forms.")]


def parse_time(text: str | None) -> datetime | None:
    """A span back from now, an ISO 8601 time, or Unix seconds or milliseconds, as Grafana's links have."""
    if text is None:
        return None
    span = text.strip().lower().removeprefix("now").removeprefix("-").removesuffix(" ago")
    try:
        if text.strip() and re.fullmatch(r"(\d+(\.\d+)? ?[smhdw])*", span):
            parts = re.findall(r"([\d.]+) ?(\w)", span)
            return datetime.now(UTC) - timedelta(seconds=sum(float(count) * _UNITS[unit] for count, unit in parts))
        if re.fullmatch(r"\d{10}(\.\d+)?|\d{13}", span):
            return datetime.fromtimestamp(
                int(span) / 1000 if span.isdecimal() and len(span) == 13 else float(span), UTC
            )
        moment = datetime.fromisoformat(text.strip().upper().removesuffix(" UTC"))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InvalidInputError(
            f"{text!r} is not a time; write a span such as 90m or 2d, or a time such as 2026-12-25T14:00"
        ) from None
