"""Adds where a model's bundle and normals are, the sample of each source's pictures, and labelling's indexes."""

import sqlalchemy as sql
from alembic import op

revision, down_revision = "0005", "0004"

_SAMPLE = "sufficio_sampled_images"


def upgrade() -> None:
    op.add_column("sufficio_models", sql.Column("folder", sql.Text))
    for table in ("sufficio_audits", "sufficio_candidate_audits"):
        op.add_column(table, sql.Column("normals_id", sql.Text))
    op.create_table(
        _SAMPLE,
        *(sql.Column(name, sql.Text, primary_key=True) for name in ("hash", "model", "source")),
        sql.Column("pool", sql.Text, nullable=False),
        sql.Column("time", sql.DateTime(timezone=True), nullable=False),
        sql.Column("size", sql.Integer, nullable=False),
        sql.Column("chance", sql.Double, nullable=False),
    )
    op.create_index(f"ix_{_SAMPLE}_source", _SAMPLE, ["model", "source", "pool", "time", "size"])
    op.create_index("ix_sufficio_audits_draw", "sufficio_audits", ["model", "source", "image_hash", "time", "version"])
    op.create_index("ix_sufficio_feedback_chosen", "sufficio_feedback", ["model", "chosen", "time"])
