"""Adds what an MPS was set against, its picture, and a multi-label model's answers."""

import sqlalchemy as sql
from alembic import op

revision, down_revision = "0002", "0001"


def upgrade() -> None:
    for name in ("rival", "background", "labels_on", "explained"):
        op.add_column("sufficio_audits", sql.Column(name, sql.Text))
    op.add_column("sufficio_audits", sql.Column("evidence", sql.LargeBinary))
    op.add_column("sufficio_models", sql.Column("multi_label", sql.Boolean))
