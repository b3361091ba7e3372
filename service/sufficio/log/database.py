"""Connects to a log, and makes or migrates its tables."""

import logging
import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

from sufficio.errors import InvalidInputError, LogError, MissingExtraError, UnavailableError, first_line
from sufficio.log import schema
from sufficio.log.sqlite_file import HeldFile

_log = logging.getLogger(__name__)

DEFAULT_LOG = "sufficio-log.db"

_WAIT_SECONDS = 5
# How soon a reader that may not migrate the log sees that a server has.
_ABSENT_SECONDS = 10
_SCHEMA_LOCK = 0x5FF1C10
_FORMS = "give a SQLite file's path, or postgresql://USER@HOST/DATABASE"


def without_password(location: str) -> str:
    hidden = re.sub(r"(?<=://)([^:/]*):.*@", r"\1:***@", location)
    return re.sub(r"(?i)(password\s*=\s*)('[^']*'|[^&\s]*)", r"\1***", hidden)


class LogDatabase:
    """The audit log at a SQLite path or a PostgreSQL URL. Nothing is opened until the first transaction.

    It follows a SQLite file's path. `generation` counts the times that the file there was moved, deleted or replaced.
    """

    def __init__(self, location: str) -> None:
        self.name = without_password(location)
        url = self._parse(location)
        self._is_sqlite = url.drivername == "sqlite"
        self.file = Path(url.database or "") if self._is_sqlite else None
        self.generation = 0
        self._absent: set[tuple[str, str]] = set()
        self._absent_noted = 0.0
        self._held: HeldFile | None = None
        self._following = threading.RLock()
        # What is done again for a new file, and whether that is still to do.
        self._set_up: Callable[[], None] | None = None
        self._needs_set_up = False
        options: dict[str, Any] = {"timeout": _WAIT_SECONDS}
        if not self._is_sqlite:
            options = {"connect_timeout": _WAIT_SECONDS, "tcp_user_timeout": 30_000, "keepalives_idle": 15}
            options |= {"client_encoding": "utf8"}
            options = {key: value for key, value in options.items() if key not in url.query}
            # A prepared statement belongs to a session, and behind PgBouncer each transaction may get another.
            options["prepare_threshold"] = None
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
        database._open_existing()
        database._set_up = database._open_existing
        return database

    @property
    def is_behind(self) -> bool:
        """Whether this is an earlier release's log that we may not migrate."""
        return not self.has(schema.sampled_images)

    def has(self, table: sql.Table) -> bool:
        """False for a table that is new since an earlier release's log, if we may not migrate that."""
        return not self._is_absent(table.name, "")

    def readable(self, column: sql.Column[Any]) -> sql.ColumnElement[Any]:
        """A column to select. It reads as NULL in an earlier release's log that we may not migrate."""
        is_absent = self._is_absent(column.table.name, column.name)
        return sql.cast(sql.null(), column.type).label(column.name) if is_absent else column

    def prepare(self) -> None:
        """Makes or migrates the tables, in one transaction. Many replicas may do so at once.

        A log that is up to date is only read, so a role that may not change tables can use it.
        """
        # Imported late, so that only what uses a log pays for importing Alembic.
        from sufficio.log import migrations

        self._set_up = self._set_up or self.prepare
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
        self.follow_path()
        generation = self.generation
        try:
            with self._engine.begin() as connection:
                if not self._is_sqlite:
                    # For this transaction alone, as a connection pooler needs.
                    # Compiling our queries costs more than it saves.
                    settings = f"set_config('lock_timeout', '{_WAIT_SECONDS}s', true), set_config('jit', 'off', true)"
                    connection.exec_driver_sql(f"SELECT {settings}")
                yield connection
        except (sql.exc.DBAPIError, sql.exc.TimeoutError) as error:
            cause = first_line(getattr(error, "orig", None) or error)
            if _is_about_a_row(error):
                raise InvalidInputError(f"the audit log cannot hold this value: {cause}") from error
            raise UnavailableError(
                f"the audit log {self.name} cannot be used: {cause}. Check that it is up, writable and not full"
            ) from error
        self._check_same_file(generation)

    def insert(self, table: sql.Table) -> postgresql.Insert | sqlite.Insert:
        return sqlite.insert(table) if self._is_sqlite else postgresql.insert(table)

    def follow_path(self) -> None:
        """Turns to the file that is at the path now. Every transaction does so, and an idle writer should too."""
        with self._following:
            self._release_if_left()
            if self._needs_set_up and self._set_up:
                # Cleared first, since setting up makes transactions of its own.
                self._needs_set_up = False
                try:
                    self._set_up()
                except BaseException:
                    self._needs_set_up = True
                    raise

    def close(self) -> None:
        with self._following:
            held, self._held = self._held, None
            self._engine.dispose()
            if held:
                held.close()

    def _release_if_left(self) -> None:
        if self._held and self._held.has_left:
            _log.warning("the audit log %s was moved, deleted or replaced; its earlier rows went with it", self.name)
            self.close()
            self.generation, self._needs_set_up = self.generation + 1, True

    def _check_same_file(self, generation: int) -> None:
        """Raises if a transaction may have gone to a file that has left the path, so that it is made again."""
        with self._following:
            self._release_if_left()
            if self.generation != generation:
                raise UnavailableError(f"the audit log {self.name} was moved, deleted or replaced just now; try again")
            if self.file and not self._held and self._set_up:
                with suppress(sqlite3.Error):
                    self._held = HeldFile(self.file, _WAIT_SECONDS)

    def _open_existing(self) -> None:
        if self.file and not self.file.is_file():
            raise LogError(f"there is no audit log at {self.file}; give --log as the server had it")
        with self.transaction() as connection:
            if not self._has_our_tables(connection):
                raise LogError(f"{self.name} holds no audit log; give --log as the server had it")
        try:
            self.prepare()
            self._absent = set()
        except UnavailableError as error:
            if not _is_for_want_of_rights(error.__cause__):
                raise
            self._note_absent()

    def _is_absent(self, table: str, column: str) -> bool:
        self.follow_path()
        if self._absent and time.monotonic() > self._absent_noted + _ABSENT_SECONDS:
            self._note_absent()
        return (table, column) in self._absent

    def _note_absent(self) -> None:
        absent = set()
        with self.transaction() as connection:
            inspector = sql.inspect(connection)
            for table in schema.metadata.tables.values():
                columns = inspector.get_columns(table.name) if inspector.has_table(table.name) else []
                # The empty name stands for the table itself.
                present = {column["name"] for column in columns} | ({""} if columns else set())
                absent |= {(table.name, name) for name in {"", *table.c.keys()} - present}
        self._absent, self._absent_noted = absent, time.monotonic()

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
