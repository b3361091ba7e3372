"""Splits a large audit among workers, and lets each resume."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sufficio.auditing.request import ModelIdentity
from sufficio.bundle.references import without_proxy_hash
from sufficio.errors import InvalidInputError
from sufficio.files import replacing
from sufficio.inputs.datasets import Row

_OUR_LINE = b'{"file": '


def shard_indices(count: int, shard: str | None) -> range:
    """The rows of shard I/N: every Nth from row I. I counts from 0, as a Kubernetes Indexed Job does."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", shard or "0/1")
    if not match or int(match[1]) >= int(match[2]):
        raise InvalidInputError(f"--shard is {shard!r}; write I/N with I from 0 to N − 1, such as 0/4")
    return range(int(match[1]), count, int(match[2]))


class ResultsFile:
    """The file of `sufficio audit -o`, to which runs add. A failure, or a line that a kill cut short, is done again."""

    def __init__(self, path: Path, identity: ModelIdentity, target: str | None = None) -> None:
        self._path, self._target = path, target or None
        self._done: Counter[str] = Counter()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        with replacing(path) as staging, path.open("rb") as old, staging.open("wb") as new:
            new.writelines(line for line in old if self._keeps(line, identity))

    def still_to_do(self, rows: Sequence[Row], indices: Sequence[int]) -> list[int]:
        done, remaining = self._done.copy(), []
        for index in indices:
            done[str(rows[index].file)] -= 1
            if done[str(rows[index].file)] < 0:
                remaining.append(index)
        return remaining

    def add(self, line: str) -> None:
        with self._path.open("a", encoding="utf-8") as stream:
            stream.write(line + "\n")

    def _keeps(self, line: bytes, identity: ModelIdentity) -> bool:
        try:
            if not line.endswith(b"\n") and _OUR_LINE.startswith(line[: len(_OUR_LINE)]):
                return False
            result = json.loads(line)
            if "file" in result and ("error" in result or result["mps"]["status"].endswith(("SHED", "PENDING"))):
                return False
            file, found = result["file"], (result["model"]["version"], result["model"]["search_id"])
        except (ValueError, KeyError, TypeError):
            raise InvalidInputError(f"{self._path} holds something other than audits; name a new file") from None
        if found[0] != identity.version or found[1] not in (identity.search_id, without_proxy_hash(identity.search_id)):
            raise InvalidInputError(
                f"{self._path} holds audits of version {found[0]} with search {found[1]}, and this run has "
                f"{identity.version} with {identity.search_id}; name a new file"
            )
        if result.get("target") != self._target:
            raise InvalidInputError(f"{self._path} holds audits with another --target; name a new file")
        self._done[file] += 1
        return True
