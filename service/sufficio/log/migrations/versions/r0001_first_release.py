"""The first release's tables. They need no step here, since a new log is made straight from `schema.py`."""

revision = "0001"
down_revision = None


def upgrade() -> None:
    pass
