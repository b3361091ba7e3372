"""Turns the bytes of a file that a user wrote into text."""

import re
import sys

import chardet

from sufficio.errors import InvalidInputError
from sufficio.progress import warn

# What Notepad and Excel write. With Windows-1257 among them, one Western file in ten is taken for Baltic.
# With all of cp949, and not only its EUC-KR part, "µm" and "°C" are taken for Korean.
_ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1250", "cp1251", "cp1252",
    "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "cp932", "euc-kr", "gb18030", "big5hkscs", "euc-jp", "koi8-r",
)  # fmt: skip
_WORD_BEYOND_ASCII = re.compile(r"\w{0,15}[^\0-\x7f]\w{0,15}")


def decode_text(data: bytes, name: str) -> str:
    """A file's text. A code page can only be guessed, so a note then shows a word of it. `name` names the file."""
    found = chardet.detect(data, max_bytes=sys.maxsize, include_encodings=_ENCODINGS, prefer_superset=True)
    encoding = found["encoding"] or "utf-8"
    try:
        # DOS programs end a file with Ctrl-Z.
        text = data.decode(encoding).lstrip("\ufeff").removesuffix("\x1a")
    except UnicodeDecodeError as error:
        problem = "is in an encoding that cannot be told" if found["encoding"] else "is not a text file"
        raise InvalidInputError(f"{name} {problem}; save it as UTF-8 text or CSV") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InvalidInputError(f"{name} is not a text file: line {line} holds a NUL; save it as UTF-8 text or CSV")
    if not encoding.lower().startswith("utf") and not text.isascii() and (word := _WORD_BEYOND_ASCII.search(text)):
        warn(f"{name} was read as {encoding}, which is a guess. If {word[0]!r} is wrong, save the file as UTF-8.")
    return text
