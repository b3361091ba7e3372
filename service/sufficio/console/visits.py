"""What a page's function takes and gives. It knows nothing else of HTTP, and runs on a thread."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import urlencode

from sufficio.errors import InvalidInputError, SufficioError
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.queries import AuditQuery, read_audits
from sufficio.log.summaries import logged_models
from sufficio.log.times import parse_time


class NotFoundError(SufficioError):
    """The log has no such model, source or request."""


@dataclass(frozen=True)
class Page:
    template: str
    values: Mapping[str, object]


@dataclass(frozen=True)
class Redirect:
    location: str


@dataclass(frozen=True)
class Content:
    """With a `file_name`, the browser saves it."""

    body: bytes
    media_type: str
    file_name: str | None = None


Reply = Page | Redirect | Content


@dataclass(frozen=True)
class Visit:
    """One request to the console. `form` has a posted form's fields, and `upload` its file."""

    database: LogDatabase
    query: Mapping[str, str]
    form: Mapping[str, Sequence[str]] = field(default_factory=dict)
    upload: bytes = b""

    def time(self, name: str) -> datetime | None:
        return parse_time(self.query.get(name) or None)

    def model(self) -> str:
        """The model that the address names, or else the log's first."""
        models, named = logged_models(self.database), self.query.get("model")
        if not models:
            raise NotFoundError("the log is empty; send the server some traffic")
        if named and named not in models:
            raise NotFoundError(f"the log has no audit of a model named {named!r}; it has {', '.join(models[:20])}")
        return named or models[0]

    def window(self) -> AuditQuery:
        """The model, the source and the times that the address names."""
        if "source" not in self.query:
            raise InvalidInputError("this page is about one source; choose it on the fleet's page")
        return AuditQuery(self.time("since"), self.time("until"), self.model(), source=self.query["source"])

    def audit(self, audit_id: str) -> LoggedAudit:
        found = read_audits(self.database, AuditQuery(ids=[audit_id]), with_evidence=True, with_inputs=True)
        if (audit := next(found, None)) is None:
            raise NotFoundError("this audit is not in the log. It may have expired; look for others under Requests")
        return audit


def link(page: str, **query: object) -> str:
    """A page's address. It is relative, so that the console also works under a proxy's prefix."""
    given = {name: value for name, value in query.items() if value is not None}
    texts = {
        name: f"{value:%Y-%m-%dT%H:%M:%S.%f}" if isinstance(value, datetime) else value for name, value in given.items()
    }
    return f"./{page}{'?' * bool(texts)}{urlencode(texts)}"
