"""Every command, with its arguments and flags."""

import enum
import inspect
import json
import types
import typing

import typer

from sufficio.cli.app import app


def entries():
    return _command("sufficio", typer.main.get_command(app))


def _command(name, command):
    yield name, []
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", subcommand)
    if not command.params:
        return
    declared = inspect.signature(inspect.unwrap(command.callback)).parameters
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for position, argument in enumerate(arguments, 1):
        yield f"{name} > argument {position}", _facts(argument, declared[argument.name])
    for option in (each for each in command.params if each not in arguments):
        for spelling in option.opts + option.secondary_opts:
            alias = [f"short for {max(option.opts, key=len)}"] if len(spelling) == 2 else []
            yield f"{name} > {spelling}", alias or _facts(option, declared[option.name])


def _facts(parameter, declared):
    # From our own annotation, since typer's record of types changes between its releases.
    kind, info = typing.get_args(declared.annotation)
    yield "required" if parameter.required else "optional"
    while origin := typing.get_origin(kind):
        if origin is list:
            yield "repeats"
        kind = next(each for each in typing.get_args(kind) if each is not types.NoneType)
    if issubclass(kind, enum.Enum):
        yield from (f"accepts {choice.value}" for choice in kind)
    else:
        yield {bool: "takes no value", int: "takes integer", float: "takes number"}.get(kind, "takes string")
    if getattr(info, "metavar", None) == "P|FILE":
        yield "takes number"
    yield from (f"{end} {limit}" for end in ("min", "max") if (limit := getattr(info, end)) is not None)
    if declared.default not in (None, declared.empty):
        yield f"default {json.dumps(declared.default, default=str)}"
    if parameter.envvar:
        yield f"reads {parameter.envvar}"
