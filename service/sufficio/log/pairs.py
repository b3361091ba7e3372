"""The requests that both a served version and a candidate answered."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sql

from sufficio.log.database import LogDatabase
from sufficio.log.labels import Chosen
from sufficio.log.schema import audits, candidate_audits, feedback

_ANSWER_COLUMNS = ("id", "version", "class_index", "labels_on", "area", "flagged")


@dataclass(frozen=True, slots=True)
class Answer:
    id: str
    version: str
    class_index: int
    labels_on: tuple[int, ...] | None
    area: float | None
    flagged: bool


@dataclass(frozen=True, slots=True)
class Pair:
    """`is_random` says that the label's request was drawn at random."""

    served: Answer
    candidate: Answer
    time: datetime
    source: str
    request_id: str
    label: str | None
    is_random: bool


def has_candidate_audits(database: LogDatabase, model: str) -> bool:
    if not database.has(candidate_audits):
        return False
    with database.transaction() as connection:
        return connection.scalar(sql.select(sql.exists().where(candidate_audits.c.model == model))) or False


def read_pairs(database: LogDatabase, model: str, most: int) -> list[Pair]:
    """The newest pairs of the two versions that were compared last, newest first. A retried request counts once."""
    if not database.has(candidate_audits):
        return []
    own = (candidate_audits.c[name] for name in (*_ANSWER_COLUMNS, "time", "source", "request_id", "image_hash"))
    newest = sql.select(*own).where(candidate_audits.c.model == model).order_by(candidate_audits.c.time.desc())
    shadow = newest.limit(most).subquery()
    # With the model and the image in a test that no index serves, the database goes by the request's id.
    is_same = sql.case(((audits.c.model == model) & (audits.c.image_hash == shadow.c.image_hash), 1), else_=0) == 1
    joined = shadow.join(audits, (audits.c.request_id == shadow.c.request_id) & is_same)
    joined = joined.outerjoin(feedback, (feedback.c.request_id == shadow.c.request_id) & (feedback.c.model == model))
    answers = [table.c[name] for table in (audits, shadow) for name in _ANSWER_COLUMNS]
    chosen = sql.select(
        *answers, shadow.c.time, shadow.c.source, shadow.c.request_id, feedback.c.label, feedback.c.chosen
    )
    with database.transaction() as connection:
        rows = connection.execute(chosen.select_from(joined).order_by(shadow.c.time.desc())).all()
    width, pairs = len(_ANSWER_COLUMNS), dict[str, Pair]()
    for row in rows:
        time, source, request_id, label, how = row[2 * width :]
        served, candidate = Answer(*row[:width]), Answer(*row[width : 2 * width])
        pairs.setdefault(request_id, Pair(served, candidate, time, source, request_id, label, how == Chosen.RANDOM))
    versions = [(each.served.version, each.candidate.version) for each in pairs.values()]
    return [pair for pair, both in zip(pairs.values(), versions, strict=True) if both == versions[0]]
