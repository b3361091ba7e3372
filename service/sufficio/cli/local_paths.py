"""Refuses a URL wherever a command takes only a path. It would otherwise be read as a folder named `s3:`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from sufficio.errors import InvalidInputError
from sufficio.urls import as_url, why_not_a_url

# Paths that their command also takes from a store. The parameters that are declared as text are not checked.
_MAY_BE_URLS = {("export", "labels"), ("export", "checkpoint")}


def refuse_urls_as_paths(app: typer.Typer) -> None:
    """Guards every command of an app and of its groups."""
    for command in app.registered_commands:
        if command.callback:
            command.callback = _guarded(command.callback)
    for group in app.registered_groups:
        if group.typer_instance:
            refuse_urls_as_paths(group.typer_instance)


def local_path(given: str | Path) -> Path:
    if as_url(given):
        raise InvalidInputError(why_not_a_url(given))
    return Path(given)


def _guarded(command: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(command)
    def guarded(**given: Any) -> Any:
        for name, value in given.items():
            for each in value if isinstance(value, list | tuple) else [value]:
                if isinstance(each, Path) and (command.__qualname__, name) not in _MAY_BE_URLS:
                    local_path(each)
        return command(**given)

    return guarded
