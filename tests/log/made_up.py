"""A real log, filled with made-up audits of a model that tells good from bad."""

import hashlib
from datetime import UTC, datetime, timedelta

from sufficio.log import schema
from sufficio.log.database import LogDatabase
from sufficio.log.labels import Label, store_labels
from sufficio.log.queries import AuditQuery

START = datetime.now(UTC) - timedelta(hours=12)
DOCK = AuditQuery(model="parts", source="dock")

_SAME_IN_ALL = {
    **dict.fromkeys(("replica", "search_id", "status", "region_source", "image_kind"), "made up"),
    **dict.fromkeys(("probability", "margin", "entropy", "top_logit"), 0.5),
    **dict.fromkeys(("flagged", "monitored", "extra_search"), False),
    **{"regions": {}, "geometry": {}, "peak": [0, 0], "alarms": [], "label": "good", "class_index": 0},
    **{"model": "parts", "version": "v1", "error_risk": 0.1},
}


def new_log(location, labels=("good", "bad"), multi_label=False):
    database = LogDatabase(str(location))
    database.prepare()
    insert(database, schema.models, [{"model": "parts", "version": "v1", "labels": labels, "multi_label": multi_label}])
    return database


def at(second):
    return START + timedelta(seconds=second)


def hash_of(name):
    return hashlib.sha256(str(name).encode()).hexdigest()


def frame(number, source="dock", **columns):
    """A source's audit at second `number`, predicted good. Its id and its request's are as in `dock-7`."""
    name = f"{source}-{number}"
    own = {"id": name, "request_id": name, "source": source, "time": at(number), "image_hash": hash_of(name)}
    return _SAME_IN_ALL | own | columns


def insert(database, table, rows):
    with database.transaction() as connection:
        connection.execute(table.insert(), rows)


def add_audits(database, rows, pictured=(), picture=b"picture"):
    insert(database, schema.audits, rows)
    if hashes := {row["image_hash"]: row["time"] for row in pictured}:
        kept = [{"hash": each, "time": time, "size": len(picture), "data": picture} for each, time in hashes.items()]
        insert(database, schema.images, kept)


def label(database, rows, text="good", chosen=None):
    store_labels(database, [Label(row["request_id"], row["model"], text, chosen) for row in rows])
