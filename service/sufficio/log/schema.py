"""The log's tables. `docs/log.md` describes each column."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)

from sufficio.text import storable

# A release refuses a log with a higher number than its own. Added tables and columns leave it as it is, and need only a
# revision in `migrations/versions/`.
SCHEMA_VERSION = 1


class _Moment(TypeDecorator[datetime]):
    """SQLite forgets time zones, so all times are stored in UTC."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class _Words(TypeDecorator[str]):
    """Text from outside. PostgreSQL refuses NUL, and one such request would cost a whole batch."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and storable(value)


class _Indices(TypeDecorator[tuple[int, ...]]):
    """Whole numbers, as text such as `0,3`. PostgreSQL cannot group by JSON."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: tuple[int, ...] | None, dialect: Dialect) -> str | None:
        return None if value is None else ",".join(map(str, value))

    def process_result_value(self, value: str | None, dialect: Dialect) -> tuple[int, ...] | None:
        return None if value is None else tuple(int(part) for part in value.split(",") if part)


metadata = MetaData()

versions = Table("sufficio_schema", metadata, Column("version", Integer, primary_key=True, autoincrement=False))


def _audit_columns() -> list[Column[Any]]:
    return [
        Column("id", Text, primary_key=True),
        Column("time", _Moment, nullable=False, index=True),
        *(Column(name, _Words, nullable=False) for name in ("request_id", "source", "replica", "model", "label")),
        *(Column(name, Text, nullable=False) for name in ("version", "search_id", "status", "region_source")),
        *(Column(name, Text, nullable=False) for name in ("image_hash", "image_kind")),
        Column("reference_id", Text),
        Column("class_index", Integer, nullable=False),
        *(Column(name, Double, nullable=False) for name in ("probability", "margin", "entropy", "top_logit")),
        *(Column(name, Double) for name in ("area", "coarse_area", "percentile", "error_risk")),
        *(Column(name, Boolean, nullable=False) for name in ("flagged", "monitored", "extra_search")),
        *(Column(name, JSON, nullable=False) for name in ("regions", "geometry", "peak", "alarms")),
        *(Column(name, LargeBinary) for name in ("mask", "crop", "evidence")),
        *(Column(name, _Words) for name in ("rival", "background", "explained")),
        Column("labels_on", _Indices),
        *(Column(name, JSON(none_as_null=True)) for name in ("properties", "source_alarms")),
        *(Column(name, LargeBinary) for name in ("early_layers", "embedding")),
        *(Column(name, Text) for name in ("cause", "signal", "normals_id")),
        *(
            Column(name, Double)
            for name in ("input_shift", "source_accuracy", "source_accuracy_low", "source_accuracy_high")
        ),
        Column("oversampled", Boolean),
    ]


_FILTERED = "flagged", "class_index", "error_risk", "monitored", "version", "search_id"
_HAS_ALARM = text("signal IS NOT NULL")

audits = Table(
    "sufficio_audits",
    metadata,
    *_audit_columns(),
    Index("ix_sufficio_audits_request", "request_id", "model"),
    Index("ix_sufficio_audits_image", "image_hash"),
    # A source's audits in the order of their hashes, which is a random one.
    Index("ix_sufficio_audits_draw", "model", "source", "image_hash", "time", "version"),
    # These two hold all that the console counts and filters by, so that it need not read the rows, which are wide.
    Index("ix_sufficio_audits_source", "model", "source", "time", "signal", *_FILTERED),
    Index("ix_sufficio_audits_model", "model", "time", *_FILTERED),
    Index(
        "ix_sufficio_audits_alarms", "model", "source", "time", "signal", "cause", "input_shift",
        sqlite_where=_HAS_ALARM, postgresql_where=_HAS_ALARM,
    ),
)  # fmt: skip

# What a candidate version made of requests that the served one answered. Apart, so that nothing counts a request twice.
candidate_audits = Table(
    "sufficio_candidate_audits",
    metadata,
    *_audit_columns(),
    Index("ix_sufficio_candidate_audits_model", "model", "time"),
)

feedback = Table(
    "sufficio_feedback",
    metadata,
    Column("request_id", _Words, primary_key=True),
    Column("model", _Words, primary_key=True),
    Column("label", _Words, nullable=False),
    Column("time", _Moment, nullable=False, index=True),
    Column("chosen", Text),
    Index("ix_sufficio_feedback_chosen", "model", "chosen", "time"),
)

images = Table(
    "sufficio_images",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("time", _Moment, nullable=False, index=True),
    Column("size", Integer, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# Which of the images are in which source's sample. `picture_sample.py` explains the columns.
sampled_images = Table(
    "sufficio_sampled_images",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("model", _Words, primary_key=True),
    Column("source", _Words, primary_key=True),
    Column("pool", Text, nullable=False),
    Column("time", _Moment, nullable=False),
    Column("size", Integer, nullable=False),
    Column("chance", Double, nullable=False),
    Index("ix_sufficio_sampled_images_source", "model", "source", "pool", "time", "size"),
)

models = Table(
    "sufficio_models",
    metadata,
    Column("model", _Words, primary_key=True),
    Column("version", Text, primary_key=True),
    Column("labels", JSON, nullable=False),
    Column("multi_label", Boolean),
    Column("folder", _Words),
)

references = Table(
    "sufficio_references", metadata, Column("id", Text, primary_key=True), Column("document", Text, nullable=False)
)
