"""The pages on single requests: the list, the search, one request, and its picture."""

import io
import math
from collections.abc import Sequence

from sufficio.bundle.classes import Classes
from sufficio.console.visits import Content, NotFoundError, Page, Redirect, Reply, Visit, link
from sufficio.errors import InvalidInputError
from sufficio.log.entries import LoggedAudit
from sufficio.log.labels import how_chosen
from sufficio.log.lookup import MOST_MATCHES, find_audit_ids, kept_hashes
from sufficio.log.queries import AuditQuery, logged_classes, read_audits, read_page
from sufficio.log.summaries import logged_models
from sufficio.reporting.pictures import AuditPictures
from sufficio.reporting.request_facts import request_facts
from sufficio.text import source_name

_PAGE_SIZE = 50
_THUMBNAIL_PIXELS, _LARGE_PIXELS = 96, 352
_FILTERS = ("source", "class", "since", "until", "risk", "band")


def listing(visit: Visit) -> Reply:
    model, filters = visit.model(), {name: visit.query.get(name, "") for name in _FILTERS}
    query = AuditQuery(
        visit.time("since"),
        visit.time("until"),
        model,
        source="" if filters["source"] == source_name("") else filters["source"] or None,
        predicted=filters["class"].strip() or None,
        min_risk=_share(filters["risk"]),
        flagged={"in": True, "out": False}.get(filters["band"]),
    )
    before = visit.time("before")
    after = (before, visit.query.get("id", "")) if before else None
    page = read_page(visit.database, query, size=_PAGE_SIZE, after=after)
    older = page.next and link("requests", model=model, **filters, before=page.next[0], id=page.next[1])
    values = {"model": model, "models": logged_models(visit.database), "filters": filters, "older": older, "key": None}
    return Page("requests.html", values | _table(visit, page.audits))


def find(visit: Visit) -> Reply:
    if not (key := visit.query.get("q", "")).strip():
        return Redirect(link("requests"))
    audits = list(read_audits(visit.database, AuditQuery(ids=find_audit_ids(visit.database, key))))
    if not audits:
        raise NotFoundError(
            f"no audit has the request id or image hash {key[:300]!r}. It may have expired, or been unmonitored. "
            "A hash is the file's SHA-256, or its first eight digits or more"
        )
    if len(audits) == 1:
        return Redirect(link("request", id=audits[0].id))
    return Page("requests.html", {"key": key, "has_more": len(audits) == MOST_MATCHES} | _table(visit, audits))


def request(visit: Visit) -> Reply:
    audit = visit.audit(visit.query.get("id", ""))
    classes = logged_classes(visit.database).get((audit.model, audit.version), Classes())
    chosen = how_chosen(visit.database, [audit.request_id]).get((audit.request_id, audit.model))
    pictures = AuditPictures(visit.database)
    values = {"model": audit.model, "audit": audit, "classes": classes, "facts": request_facts(audit, classes, chosen)}
    return Page(
        "request.html",
        values | {"view": pictures.view(audit, _LARGE_PIXELS), "seen": pictures.evidence(audit, _LARGE_PIXELS)},
    )


def picture(visit: Visit) -> Reply:
    """A thumbnail. It is always encoded anew, so that no caller's file is served as it came."""
    view = AuditPictures(visit.database).view(visit.audit(visit.query.get("id", "")), _THUMBNAIL_PIXELS)
    if view is None:
        raise NotFoundError("the log keeps no picture of this audit; start the server with --log-images sample")
    view.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return Content(buffer.getvalue(), "image/jpeg")


def _table(visit: Visit, audits: Sequence[LoggedAudit]) -> dict[str, object]:
    pictured = kept_hashes(visit.database, [audit.image_hash for audit in audits])
    known = logged_classes(visit.database)
    rows = [(audit, known.get((audit.model, audit.version), Classes())) for audit in audits]
    return {"rows": rows, "pictured": pictured}


def _share(percent: str) -> float | None:
    try:
        value = float(percent) if percent.strip() else None
    except ValueError:
        value = math.nan
    if value is not None and not 0 <= value <= 100:
        raise InvalidInputError(f"the least risk is {percent[:40]!r}; give a percentage from 0 to 100")
    return value / 100 if value else None
