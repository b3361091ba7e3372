"""Tells a URL from a path, and shows one without its secrets."""

import os
import re

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+"


def as_url(location: str | os.PathLike[str]) -> str | None:
    """The URL that a location is, or None for a path. It gives back the slash that `Path("s3://a")` drops."""
    text = os.fspath(location)
    match = re.match(rf"({_SCHEME}):(//?)", text)
    if not match or (match[2] == "/" and os.path.lexists(text)):
        return None
    return f"{match[1].lower()}://{text[match.end() :]}"


def without_secrets(location: str | os.PathLike[str]) -> str:
    """A location to show or store. A URL loses its user, password and query."""
    text = os.fspath(location)
    if (url := as_url(text)) is None or re.match("(models|runs|hf|timm):/(?!/)", text):
        return text
    scheme, _, rest = url.partition("://")
    # A password may hold a / or a ? that was not escaped, and then what follows the colon is no port.
    has_password = re.match(r"[^/:@?\[]*:(?!\d+(?:[/?#]|$))", rest)
    # Or it may start with digits and a /. A name with no dot, other than localhost, may then be a user's.
    may_have_one = re.match(r"(?!localhost:)[^/:@?\[.]*:\d+/", rest)
    user = r"^.*@" if has_password else r"^[^?#]*@" if may_have_one else r"^[^/?#]*@"
    rest = re.sub(user, "", rest, flags=re.DOTALL)
    return f"{scheme}://{re.split('[?#]', rest)[0]}"


def why_not_a_url(location: str | os.PathLike[str]) -> str:
    """The message for a URL that was given where only a path will do."""
    return (
        f"{without_secrets(location)} is a URL, and this needs a local path: Sufficio never writes to a store, and "
        "reads from one only the model to serve, audit or export. Work on a local copy, and upload what has changed"
    )


def split_locations(text: str) -> list[str]:
    """Splits paths and URLs that are separated as in PATH.

    After a URL, a colon separates only if what follows is a URL, starts with /, ./ or ../, or exists.
    """
    pieces, locations = text.split(os.pathsep), list[str]()
    in_url = False
    for piece, following in zip(pieces, [*pieces[1:], ""], strict=True):
        starts_url = bool(re.fullmatch(_SCHEME, piece)) and following.startswith("//")
        is_path = not piece or piece.startswith(("/", "./", "../")) or os.path.lexists(piece)
        in_brackets = in_url and locations[-1].count("[") > locations[-1].count("]")
        if in_url and (piece.startswith("//") or in_brackets or not (starts_url or is_path)):
            locations[-1] += os.pathsep + piece
        else:
            locations.append(piece)
            in_url = starts_url
    return [each for each in locations if each]
