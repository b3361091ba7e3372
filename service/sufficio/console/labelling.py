"""The labelling queue's page, its exchange with Label Studio, and labels given to a request that was picked by hand."""

from dataclasses import replace

from sufficio.bundle.classes import Classes
from sufficio.console.fleet import source_window
from sufficio.console.visits import Content, NotFoundError, Page, Redirect, Reply, Visit, link
from sufficio.errors import InvalidInputError
from sufficio.incidents.finding import as_accuracy, find_incidents
from sufficio.incidents.normals import normal_accuracy
from sufficio.incidents.verdicts import PRECISION, verdict_of
from sufficio.log.accuracy import MeasuredAccuracy, measured_accuracy
from sufficio.log.entries import LoggedAudit
from sufficio.log.label_queue import next_to_label
from sufficio.log.label_studio import export_tasks, import_results, labelling_config
from sufficio.log.labels import Chosen, Label, store_labels
from sufficio.log.queries import logged_classes, read_audits
from sufficio.reporting.pictures import AuditPictures

_PICTURE_PIXELS = 900
_EXPORTED_TASKS = 100
# The skipped audits' ids are in the page's address, so that the console keeps no state.
_MOST_SKIPPED = 200


def queue(visit: Visit) -> Reply:
    """The next picture to label. Nothing on the page tells its prediction."""
    database, window = visit.database, visit.window()
    if window.since is None:
        return _for_the_likeliest_window(visit)
    skipped = [each for each in visit.query.get("skipped", "").split(".") if each]
    if len(skipped) > _MOST_SKIPPED:
        raise InvalidInputError(
            f"over {_MOST_SKIPPED} pictures were skipped; open the queue again, and label some of them"
        )
    latest = _latest(visit)
    window = replace(window, version=latest.version)
    again, last = (visit.audit(visit.query[name]) if name in visit.query else None for name in ("again", "last"))
    audit = again or next_to_label(database, window, skipped)
    if picture := audit and AuditPictures(database).whole(audit):
        picture.thumbnail((_PICTURE_PIXELS, _PICTURE_PIXELS))
    measured = measured_accuracy(database, window).get(window.source or "", MeasuredAccuracy())
    normal = normal_accuracy(database, latest)
    place = _place(visit)
    values = {
        "model": window.model,
        "window": window,
        "place": place,
        "classes": _classes_of(visit, audit or latest),
        "audit_id": audit and audit.id,
        "picture": picture,
        "is_again": again is not None,
        "last": last and (last, _classes_of(visit, last)),
        "skipped": len(skipped),
        "skip": audit and link("label", **place | {"skipped": ".".join([*skipped, audit.id])}),
        "measured": measured,
        "normal_accuracy": normal,
        "verdict": verdict_of(as_accuracy(measured), normal).name,
        "precision": PRECISION,
        "imported": visit.query.get("imported", ""),
    }
    return Page("label.html", values)


def label_drawn(visit: Visit) -> Reply:
    audit = _store(visit, Chosen.RANDOM)
    return Redirect(link("label", **_place(visit), last=audit.id))


def label_picked(visit: Visit) -> Reply:
    audit = _store(visit, Chosen.PICKED)
    if visit.query.get("from") == "compare":
        return Redirect(f"{link('compare', model=audit.model)}#audit-{audit.id}")
    return Redirect(link("request", id=audit.id))


def tasks(visit: Visit) -> Reply:
    window = replace(visit.window(), version=_latest(visit).version)
    return Content(export_tasks(visit.database, window, _EXPORTED_TASKS), "application/json", "tasks.json")


def interface(visit: Visit) -> Reply:
    classes = _classes_of(visit, _latest(visit))
    return Content(labelling_config(classes).encode(), "application/xml", "tasks-interface.xml")


def import_labelled(visit: Visit) -> Reply:
    if not visit.upload:
        raise InvalidInputError("no file was chosen, or it is empty; choose Label Studio's export")
    imported = import_results(visit.database, visit.upload)
    counts = imported.labels, imported.blank + imported.conflicting, len(imported.unmatched)
    return Redirect(link("label", **_place(visit), imported=".".join(map(str, counts))))


def _latest(visit: Visit) -> LoggedAudit:
    """The queue is of this audit's version, so that labels from before a promotion do not count for the new model."""
    if latest := next(read_audits(visit.database, visit.window(), limit=1), None):
        return latest
    raise NotFoundError("this source has no audit in this time; open its queue from the fleet's page")


def _for_the_likeliest_window(visit: Visit) -> Redirect:
    """Since the source's open incident began, or else its last day. The address then keeps that fixed."""
    window = source_window(visit)
    starts = [each.since for each in find_incidents(visit.database, [window]) if each.open]
    return Redirect(link("label", **_place(visit) | {"since": starts[0] if starts else window.first}))


def _place(visit: Visit) -> dict[str, object]:
    """The part of the address that says which queue this is."""
    window = visit.window()
    times = {"since": window.since, "until": window.until}
    return {"model": window.model, "source": window.source, **times, "skipped": visit.query.get("skipped")}


def _classes_of(visit: Visit, audit: LoggedAudit) -> Classes:
    return logged_classes(visit.database).get((audit.model, audit.version), Classes())


def _store(visit: Visit, chosen: Chosen) -> LoggedAudit:
    """The form has the classes' indices as `index` or, for a model with many, what was typed as `name`."""
    audit = visit.audit("".join(visit.form.get("id", ())))
    classes, indices = _classes_of(visit, audit), visit.form.get("index", ())
    if "name" in visit.form:
        classes.parse(label := visit.form["name"][0].strip())
    else:
        by_index = {str(index): name for index, name in enumerate(classes.labels)}
        if not by_index.keys() >= set(indices) or (len(indices) != 1 and not classes.multi_label):
            raise InvalidInputError("the form names no class of this model; go back, and choose one")
        label = "; ".join(map(by_index.__getitem__, indices)) or "none"
        # Two classes may share a name, and a name may hold the separator.
        if len(indices) and classes.truth(label) != classes.truth(numbers := "; ".join(indices)):
            label = numbers
    store_labels(visit.database, [Label(audit.request_id, audit.model, label, chosen)])
    return audit
