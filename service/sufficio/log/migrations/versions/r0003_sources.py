"""Adds what the source signals read of each request, and the alarms that its source had."""

import sqlalchemy as sql
from alembic import op

revision, down_revision = "0003", "0002"


def upgrade() -> None:
    for name in ("properties", "source_alarms"):
        op.add_column("sufficio_audits", sql.Column(name, sql.JSON))
    for name in ("early_layers", "embedding"):
        op.add_column("sufficio_audits", sql.Column(name, sql.LargeBinary))
    op.add_column("sufficio_audits", sql.Column("cause", sql.Text))
