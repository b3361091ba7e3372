"""Reads the times that people give for `--since` and `--until`."""

import re
from datetime import UTC, datetime, timedelta

from sufficio.errors import InvalidInputError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_time(text: str | datetime | None) -> datetime | None:
    """Reads a span back from now, an ISO 8601 time, or Unix seconds or milliseconds. With no zone, it is in UTC."""
    if text is None:
        return None
    text = str(text)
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
