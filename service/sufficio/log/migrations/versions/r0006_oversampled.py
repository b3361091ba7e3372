"""Adds whether a search counts for its source alone."""

import sqlalchemy as sql
from alembic import op

revision, down_revision = "0006", "0005"


def upgrade() -> None:
    for table in ("sufficio_audits", "sufficio_candidate_audits"):
        op.add_column(table, sql.Column("oversampled", sql.Boolean))
