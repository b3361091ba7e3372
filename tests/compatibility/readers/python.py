"""The names of `sufficio` and `sufficio_client`, with their parameters and results."""

import dataclasses
import enum
import inspect
import types
import typing

import sufficio
import sufficio_client
from sufficio_client.v1 import audit_pb2_grpc
from tests.compatibility.readers.bento import stand_in_for_bentoml

# Public, but not in `__all__`.
_OTHERS = {sufficio: ["bento_service", "__version__"], sufficio_client: []}
_PROTOCOLS = ("__enter__", "__exit__", "__aenter__", "__aexit__")


def entries():
    with stand_in_for_bentoml():
        for module, others in _OTHERS.items():
            for name in [*module.__all__, *others]:
                if hasattr(module, name):
                    yield from _describe(f"{module.__name__}.{name}", getattr(module, name))
    # A mirror connects only when it sends.
    with sufficio_client.Mirror("127.0.0.1:1") as mirror:
        yield from ((f"sufficio_client.Mirror.{name}", []) for name in vars(mirror) if not name.startswith("_"))
    yield from ((f"{audit_pb2_grpc.__name__}.{name}", []) for name in vars(audit_pb2_grpc) if name.endswith("Stub"))


def parameters(function):
    """`**options` counts as the keys of its TypedDict."""
    own = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]
    for position, each in enumerate(own, 1):
        if typing.get_origin(each.annotation) is typing.Unpack:
            (options,) = typing.get_args(each.annotation)
            for key in options.__annotations__:
                yield key, ["required" if key in options.__required_keys__ else "optional", "by name"]
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield "*" if each.kind is each.VAR_POSITIONAL else "**", ["optional"]
        else:
            facts = ["required"] if each.default is each.empty else ["optional", f"default {each.default!r}"]
            facts += [] if each.kind is each.POSITIONAL_ONLY else ["by name"]
            yield each.name, facts + ([] if each.kind is each.KEYWORD_ONLY else [f"position {position}"])


def _describe(name, thing):
    if inspect.isclass(thing) and issubclass(thing, Exception):
        yield name, [f"derives from {base.__name__}" for base in thing.__mro__[1:-2]]
    elif inspect.isclass(thing):
        yield name, [f"has {method}" for method in _PROTOCOLS if hasattr(thing, method)]
        # An Auditor is made only by `load`.
        if thing is not sufficio.Auditor:
            yield from ((f"{name} > {key}", facts) for key, facts in parameters(thing))
        for key, member in inspect.getmembers(thing):
            if not key.startswith("_"):
                yield from _describe(f"{name}.{key}", member)
    elif callable(thing):
        is_awaited, is_async_stream = inspect.iscoroutinefunction(thing), inspect.isasyncgenfunction(thing)
        yield name, ["awaited" if is_awaited else "async iterator" if is_async_stream else "called"]
        yield from ((f"{name} > {key}", facts) for key, facts in parameters(thing))
        result = inspect.signature(thing).return_annotation
        if result not in (None, typing.Any, typing.Self):
            yield from _result(f"{name}()", result)
    else:
        yield name, ["attribute"]


def _result(path, kind):
    """By the path to each field, since the results' classes have no public names."""
    kinds = typing.get_args(kind) if typing.get_origin(kind) in (typing.Union, types.UnionType) else (kind,)
    facts = [] if types.NoneType in kinds else ["never None"]
    (kind,) = (each for each in kinds if each is not types.NoneType)
    origin = typing.get_origin(kind) or kind
    if dataclasses.is_dataclass(kind):
        yield path, ["dataclass", *facts]
        for name, field in typing.get_type_hints(kind).items():
            yield from _result(f"{path}.{name}", field)
    elif isinstance(kind, enum.EnumType):
        yield path, [*["str"] * issubclass(kind, str), *facts, *(f"may be {member.value}" for member in kind)]
    elif origin.__name__ in ("tuple", "list", "Iterator", "AsyncIterator"):
        yield path, [origin.__name__, *facts]
        yield from _result(f"{path}[]", typing.get_args(kind)[0])
    else:
        # NumPy's alias has either name, by its release.
        yield path, [origin.__name__.replace("NDArray", "ndarray"), *facts]
