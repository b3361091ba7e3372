"""Text from outside, in the one form that the log and the metrics both hold."""


def storable(text: str) -> str:
    """Without NUL, which PostgreSQL refuses, or half of a surrogate pair, which UTF-8 cannot hold."""
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()
