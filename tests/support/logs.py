from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery, read_audits


def rows_of(log, **options):
    """Oldest first."""
    return list(read_audits(LogDatabase.open(log), AuditQuery(), with_evidence=True, **options))[::-1]
