"""Adds each source's state at a request, the indexes that find it, candidates' audits, and how labels were chosen."""

import sqlalchemy as sql
from alembic import op

revision, down_revision = "0004", "0003"

_AUDITS, _CANDIDATES = "sufficio_audits", "sufficio_candidate_audits"


def upgrade() -> None:
    op.add_column(_AUDITS, sql.Column("signal", sql.Text))
    for name in ("input_shift", "source_accuracy", "source_accuracy_low", "source_accuracy_high"):
        op.add_column(_AUDITS, sql.Column(name, sql.Double))
    op.add_column("sufficio_feedback", sql.Column("chosen", sql.Text))

    by_source, has_alarm = ["model", "source", "time", "signal"], sql.text("signal IS NOT NULL")
    filtered = "flagged", "class_index", "error_risk", "monitored", "version", "search_id"
    op.create_index(f"ix_{_AUDITS}_image", _AUDITS, ["image_hash"])
    op.create_index(f"ix_{_AUDITS}_source", _AUDITS, [*by_source, *filtered])
    op.create_index(f"ix_{_AUDITS}_model", _AUDITS, ["model", "time", *filtered])
    op.create_index(
        f"ix_{_AUDITS}_alarms",
        _AUDITS,
        [*by_source, "cause", "input_shift"],
        sqlite_where=has_alarm,
        postgresql_where=has_alarm,
    )

    columns = sql.inspect(op.get_bind()).get_columns(_AUDITS)
    copies = (sql.Column(each["name"], each["type"], nullable=each["nullable"]) for each in columns)
    op.create_table(_CANDIDATES, *copies, sql.PrimaryKeyConstraint("id"))
    op.create_index(f"ix_{_CANDIDATES}_time", _CANDIDATES, ["time"])
    op.create_index(f"ix_{_CANDIDATES}_model", _CANDIDATES, ["model", "time"])
