"""Reads a list or a dict that was saved as JSON, or printed by Python or NumPy."""

import ast
import json
import re
import warnings
from contextlib import suppress

from sufficio.errors import InvalidInputError, first_line

_STRING = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
# Comments, `names =`, and a call such as `array(`, before the bracket.
_PREAMBLE = re.compile(r"\s*+(?:#.*+\s*+)*+(?:\w++ *+= *+)?+(?P<call>[\w.]++\((?=[\[{]))?+")
# A list of names such as "[unknown]" or "(none)" also starts with a bracket.
_OPENING = re.compile(r"""\{\s*(?:u?['"}#]|np\.|\d+\s*:)|[\[(]\s*(?:u?['"\[\]{(#]|np\.|\d*\.\d|\d+\s*,)""")
_NUMPY_SCALAR = re.compile(rf"({_STRING})|np\.\w+\(({_STRING}|[^()]*+)\)")
_NUMPY_STRINGS = re.compile(rf"\[\s*+(?:{_STRING}\s*+)++\]")


def is_literal(text: str) -> bool:
    return bool(_OPENING.match(_without_preamble(text)))


def parse_literal(text: str, origin: str) -> object:
    """Nothing in the text is run. `origin` names it in errors."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    source = _NUMPY_SCALAR.sub(lambda match: match[1] or match[2], _without_preamble(text).replace("\xa0", " "))
    if _NUMPY_STRINGS.fullmatch(source):
        # NumPy prints no commas, and Python would join the strings into one.
        source = f"[{','.join(re.findall(_STRING, source))}]"
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(source)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise InvalidInputError(f"{origin} is not valid JSON, or a list or dict of Python's: {_fault(text)}") from error


def _without_preamble(text: str) -> str:
    preamble = _PREAMBLE.match(text)
    rest = text[preamble.end() :].rstrip() if preamble else text
    return rest[: max(rest.rfind("]"), rest.rfind("}")) + 1] if preamble and preamble["call"] else rest


def _fault(text: str) -> str:
    """What is wrong and where, from the parser of the language that the quotes suggest."""
    try:
        ast.parse(text) if text.count("'") > text.count('"') else json.loads(text)
    except SyntaxError as error:
        return f"line {error.lineno}: {error.msg}"
    except (ValueError, RecursionError, MemoryError) as error:
        return first_line(error)
    return "it holds more than plain values"
