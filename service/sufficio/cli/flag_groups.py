"""Lets commands share a group of flags, which typer cannot do itself."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


def with_flags(**groups: Callable[..., object]) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Replaces each named parameter of a function by its group's flags, and passes it what the group returns."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        flags = {name: inspect.signature(group).parameters for name, group in groups.items()}
        own = [each for each in inspect.signature(function).parameters.values() if each.name not in groups]
        added = [each.replace(kind=each.KEYWORD_ONLY) for group in flags.values() for each in group.values()]

        def spread(**given: Any) -> Result:
            made = {
                name: groups[name](**{flag: given.pop(flag) for flag in flags[name] if flag in given})
                for name in groups
            }
            return function(**given, **made)

        spread.__name__, spread.__doc__ = function.__name__, function.__doc__
        return taking([*own, *added], spread)

    return decorate


def taking(parameters: list[inspect.Parameter], function: Callable[..., Result]) -> Callable[..., Result]:
    """Gives a function these parameters as its signature, from which typer makes its flags."""
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {each.name: each.annotation for each in parameters}
    return function
