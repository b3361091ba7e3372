"""Connects to a log, and makes or migrates its tables."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

from sufficio.errors import InvalidInputError, LogError, MissingExtraError, UnavailableError, first_line
from sufficio.log import schema

DEFAULT_LOG = "sufficio-log.db"

_WAIT_SECONDS = 5
_SCHEMA_LOCK = 0x5FF1C10
_FORMS = "give a SQLite file's path, or postgresql://USER@HOST/DATABASE"


def without_password(location: str) -> str:
    hidden = re.sub(r"(?<=://)([^:/]*):.*@", r"\1:***@", location)
    return re.sub(r"(?i)(password\s*=\s*)('[^']*'|[^&\s]*)", r"\1***", hidden)


class LogDatabase:
    """The audit log at a SQLite path or a PostgreSQL URL. Nothing is opened until the first transaction."""

    def __init__(self, location: str) -> None:
        self.name = without_password(location)
        url = self._parse(location)
        self._is_sqlite = url.drivername == "sqlite"
        self.file = Path(url.database or "") if self._is_sqlite else None
        self._absent_columns: set[tuple[str, str]] = set()
        options: dict[str, Any] = {"timeout": _WAIT_SECONDS}
        if not self._is_sqlite:
            options = {"connect_timeout": _WAIT_SECONDS, "tcp_user_timeout": 30_000, "keepalives_idle": 15}
            options |= {"client_encoding": "utf8"}
            options = {key: value for key, value in options.items() if key not in url.query}
        try:
            # Parameters may be images, which must not reach an error's text.
            self._engine = sql.create_engine(url, connect_args=options, hide_parameters=True, pool_pre_ping=True)
        except ImportError as error:
            raise MissingExtraError("psycopg", "cpu,postgres") from error
        if self._is_sqlite:
            # With a write-ahead log this may lose the last rows in a power cut, but cannot corrupt the file.
            sql.event.listen(self._engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous = NORMAL"))

    @classmethod
    def open(cls, location: str | os.PathLike[str] | None = None) -> Self:
        """Opens a log that a server has written, and migrates it if need be. By default it is where a server's is."""
        database = cls(os.fspath(location or os.environ.get("SUFFICIO_LOG") or DEFAULT_LOG))
        if database.file and not database.file.is_file():
            raise LogError(f"there is no audit log at {database.file}; give --log as the server had it")
        with database.transaction() as connection:
            if not database._has_our_tables(connection):
                raise LogError(f"{database.name} holds no audit log; give --log as the server had it")
        try:
            database.prepare()
        except UnavailableError as error:
            if not _is_for_want_of_rights(error.__cause__):
                raise
            database._note_absent_columns()
        return database

    def readable(self, column: sql.Column[Any]) -> sql.ColumnElement[Any]:
        """A column to select. It reads as NULL in an earlier release's log that we may not migrate."""
        is_absent = (column.table.name, column.name) in self._absent_columns
        return sql.cast(sql.null(), column.type).label(column.name) if is_absent else column

    def prepare(self) -> None:
        """Makes or migrates the tables, in one transaction. Many replicas may do so at once.

        A log that is up to date is only read, so a role that may not change tables can use it.
        """
        # Imported late, so that only what uses a log pays for importing Alembic.
        from sufficio.log import migrations

        with self.transaction() as connection:
            if self._has_our_tables(connection) and not migrations.is_behind(connection):
                return
            if self._is_sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
            # Asked again, since another replica may have held the lock.
            if not self._has_our_tables(connection):
                migrations.create(connection)
            elif migrations.is_behind(connection):
                migrations.upgrade(connection)

    @contextmanager
    def transaction(self) -> Iterator[sql.Connection]:
        try:
            with self._engine.begin() as connection:
                if not self._is_sqlite:
                    # For this transaction alone, as a connection pooler needs.
                    connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{_WAIT_SECONDS}s'")
                yield connection
        except (sql.exc.DBAPIError, sql.exc.TimeoutError) as error:
            cause = first_line(getattr(error, "orig", None) or error)
            if _is_about_a_row(error):
                raise InvalidInputError(f"the audit log cannot hold this value: {cause}") from error
            raise UnavailableError(
                f"the audit log {self.name} cannot be used: {cause}. Check that it is up, writable and not full"
            ) from error

    def insert(self, table: sql.Table) -> postgresql.Insert | sqlite.Insert:
        return sqlite.insert(table) if self._is_sqlite else postgresql.insert(table)

    def close(self) -> None:
        self._engine.dispose()

    def _note_absent_columns(self) -> None:
        with self.transaction() as connection:
            for table in (schema.audits, schema.models):
                present = {column["name"] for column in sql.inspect(connection).get_columns(table.name)}
                self._absent_columns |= {(table.name, name) for name in set(table.c.keys()) - present}

    def _has_our_tables(self, connection: sql.Connection) -> bool:
        if not sql.inspect(connection).has_table(schema.versions.name):
            return False
        version = connection.scalar(sql.select(sql.func.max(schema.versions.c.version)))
        if version and version > schema.SCHEMA_VERSION:
            raise LogError(
                f"{self.name} has schema version {version}, and this Sufficio reads up to {schema.SCHEMA_VERSION}; "
                "upgrade it"
            )
        return version is not None

    def _parse(self, location: str) -> sql.URL:
        if "://" not in location and re.search(r"(?i)\b(host|dbname|password)\s*=|^postgres(ql)?:", location):
            raise InvalidInputError(f"the log's location {self.name!r} is neither a file nor a URL; {_FORMS}")
        try:
            url = sql.make_url(location) if "://" in location else sql.URL.create("sqlite", database=location)
        except (sql.exc.ArgumentError, ValueError):
            raise InvalidInputError(f"the log's location {self.name!r} is not a valid URL; {_FORMS}") from None
        if url.get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() != "sqlite" or url.host or url.database in (None, "", ":memory:"):
            raise InvalidInputError(f"cannot keep a log in {self.name!r}; {_FORMS}")
        return url.set(drivername="sqlite", database=str(Path(url.database or "").expanduser().absolute()))


def _is_for_want_of_rights(error: BaseException | None) -> bool:
    """Whether a change failed because the file, the server or the role only allows reading."""
    cause = getattr(error, "orig", None)
    is_read_only_file = getattr(cause, "sqlite_errorname", "").startswith("SQLITE_READONLY")
    return is_read_only_file or getattr(cause, "sqlstate", None) in ("42501", "25006")


def _is_about_a_row(error: sql.exc.SQLAlchemyError) -> bool:
    """Whether the database is up, and would refuse the same row again however long we waited."""
    state = getattr(getattr(error, "orig", None), "sqlstate", None) or ""
    # PostgreSQL's classes for a value that is too large for an index, and for a trigger that raises.
    return isinstance(error, sql.exc.DataError | sql.exc.IntegrityError) or state.startswith(("54", "P0"))
