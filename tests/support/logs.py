from sufficio.log.database import LogDatabase
from sufficio.log.queries import read_audits


def rows_of(log):
    """Oldest first."""
    return [audit for audit, _ in read_audits(LogDatabase.open(str(log)), [], with_evidence=True)][::-1]
