"""Lists a bundle's current and earlier references, and puts an earlier one back."""

import re
import shlex
from dataclasses import dataclass

from sufficio.audit.settings import Baseline, baseline_in
from sufficio.bundle.reading import Bundle
from sufficio.bundle.reference_history import KeptReference, history_files, read_kept
from sufficio.bundle.references import (
    StoredReference,
    install_reference,
    parse_reference,
    read_reference,
    reference_files,
    without_proxy_hash,
)
from sufficio.errors import BundleError, InvalidInputError
from sufficio.progress import say


@dataclass(frozen=True)
class ListedReference:
    """A current reference or, if it was `kept`, an earlier one. `obstacle` says why it can no longer work."""

    stored: StoredReference
    kept: KeptReference | None
    obstacle: str | None


def list_references(bundle: Bundle) -> list[ListedReference]:
    """The current references, and then the earlier ones from the last to be replaced. A damaged file is passed over."""
    current, listed = reference_files(bundle.folder), dict[str, ListedReference]()
    for file in (*current, *history_files(bundle.folder)):
        try:
            kept = None if file in current else read_kept(file)
            stored = parse_reference(kept.text, str(file)) if kept else read_reference(file)
        except BundleError as error:
            say(f"Passed over: {error}")
        else:
            listed.setdefault(stored.id, ListedReference(stored, kept, _obstacle(bundle, stored, kept)))
    return list(listed.values())


def restore_reference(bundle: Bundle, id_prefix: str | None) -> tuple[StoredReference, StoredReference | None]:
    """Restores an earlier reference, by default the last to be replaced. Returns it, and the one that it replaces."""
    listed = list_references(bundle)
    chosen = _last_replaced(bundle, listed) if id_prefix is None else _with_id(bundle, listed, id_prefix)
    if chosen.obstacle:
        raise InvalidInputError(
            f"reference {chosen.stored.id} can no longer work: {chosen.obstacle}. Choose another from "
            f"{_list_command(bundle)}, or run `sufficio calibrate`"
        )
    if not chosen.kept:
        raise InvalidInputError(
            f"{chosen.stored.id} is a current reference already; {_list_command(bundle)} shows the earlier ones"
        )
    install_reference(bundle.folder, chosen.stored)
    current = (each.stored for each in listed if not (each.kept or each.obstacle))
    search = without_proxy_hash(chosen.stored.reference.search_id)
    return chosen.stored, next(
        (each for each in current if without_proxy_hash(each.reference.search_id) == search), None
    )


def restore_command(bundle: Bundle, stored: StoredReference) -> str:
    return shlex.join(["sufficio", "reference", "restore", str(bundle.folder), stored.id])


def _last_replaced(bundle: Bundle, listed: list[ListedReference]) -> ListedReference:
    files = history_files(bundle.folder)
    if not (earlier := [each for each in listed if each.kept]):
        raise InvalidInputError(
            f"{bundle.name} has no earlier reference; one is kept each time that `sufficio calibrate` replaces one"
        )
    # Going back further than was asked must not happen unseen.
    if files[0].stem.partition("-")[2] not in {each.stored.id for each in listed}:
        raise InvalidInputError(
            f"{files[0]}, the last to be replaced, is damaged; give the id of one from {_list_command(bundle)}"
        )
    return earlier[0]


def _with_id(bundle: Bundle, listed: list[ListedReference], prefix: str) -> ListedReference:
    start = prefix.strip().lower()
    matches = [each for each in listed if start and each.stored.id.startswith(start)]
    if not matches:
        raise InvalidInputError(f"no reference's id starts with {prefix[:40]!r}; {_list_command(bundle)} shows them")
    if len(matches) > 1:
        ids = ", ".join(each.stored.id for each in matches)
        raise InvalidInputError(f"{len(matches)} references start with {prefix!r} ({ids}); give more of the id")
    return matches[0]


def _obstacle(bundle: Bundle, stored: StoredReference, kept: KeptReference | None) -> str | None:
    version, search_id, settings = stored.reference.model_version, stored.reference.search_id, bundle.manifest.audit
    baseline = baseline_in(search_id)
    if version != bundle.version:
        return f"it is for model version {version}, and the bundle is now {bundle.version}"
    # One that was made for a server with its own --baseline does not depend on the bundle's.
    if kept and baseline == kept.baseline != settings.baseline:
        return f"it is for the {baseline} baseline, which {settings.baseline} has replaced"
    if baseline is Baseline.RIVAL and not (bundle.backgrounds and search_id.endswith(bundle.backgrounds.hash)):
        return "the backgrounds that it was made on have been replaced or deleted"
    if proxy := re.search(r"-proxy(?:-(\w+))?$", search_id):
        made_on = proxy[1] or (kept.proxy_hash if kept else bundle.proxy_hash)
        if not bundle.proxy_hash or made_on != bundle.proxy_hash:
            return "the proxy that it was made on has been replaced or removed"
    return None


def _list_command(bundle: Bundle) -> str:
    return f"`sufficio reference list {shlex.quote(str(bundle.folder))}`"
