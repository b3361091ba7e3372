"""Trying, promoting and rolling back a name's versions. Each checks the bundle, and then only edits the name's file."""

import os
from pathlib import Path

from sufficio.bundle.reading import Bundle, open_bundle
from sufficio.bundle.references import references_for
from sufficio.bundle.versions import DEFAULT_SHARE, ServedName, Versions
from sufficio.errors import BundleError, InvalidInputError


def current_versions(name: ServedName) -> Versions:
    if not name.exists:
        raise InvalidInputError(
            f"{name.path} is not a bundle, and there is no {name.file.name} beside it; give the path of the model "
            "that is served, such as models/washers"
        )
    return name.read()


def start_trial(name: ServedName, bundle: Path, share: float | None) -> Versions:
    """`bundle` is a path from the working directory or, failing that, from the name's folder."""
    if share is not None and not 0 <= share <= 1:
        raise InvalidInputError(f"--share is {share:g}; give a share from 0 to 1, such as 0.1 for a tenth")
    versions, beside = current_versions(name), name.folder(str(bundle))
    folder = checked(beside if beside.exists() and not bundle.exists() else bundle).folder
    if folder == name.folder(versions.live):
        raise InvalidInputError(f"{bundle} already answers to {name.name}; give the new bundle")
    is_elsewhere = bundle.is_absolute() and not folder.is_relative_to(name.path.parent)
    written = folder.as_posix() if is_elsewhere else Path(os.path.relpath(folder, name.path.parent)).as_posix()
    if written != written.strip() or not written.isprintable():
        raise InvalidInputError(f"{written!r} has a space at one end, or a character that cannot be shown; rename it")
    if share is None:
        share = versions.share if versions.candidate else DEFAULT_SHARE
    return _changed(name, versions, candidate=written, share=share)


def stop_trial(name: ServedName) -> Versions:
    versions = current_versions(name)
    if not versions.candidate:
        raise InvalidInputError(f"{name.name} has no candidate, so there is no trial to stop")
    return _changed(name, versions, candidate=None)


def promote(name: ServedName) -> Versions:
    versions = current_versions(name)
    if not versions.candidate:
        raise InvalidInputError(f"{name.name} has no candidate to promote; give it one with `sufficio version try`")
    checked(name.folder(versions.candidate))
    previous = (versions.live, *(each for each in versions.previous if each != versions.candidate))
    return _changed(name, versions, live=versions.candidate, candidate=None, previous=previous)


def roll_back(name: ServedName) -> Versions:
    """Goes back one promotion. Done again it goes further back, and never returns to the version that was given up."""
    versions = current_versions(name)
    if not versions.previous:
        advice = "; to end its trial, run `sufficio version stop`" if versions.candidate else ""
        raise InvalidInputError(f"{name.name} has no earlier version to go back to{advice}")
    live, *earlier = versions.previous
    checked(name.folder(live))
    candidate = None if versions.candidate and Path(versions.candidate) == Path(live) else versions.candidate
    return _changed(name, versions, live=live, candidate=candidate, previous=tuple(earlier))


def checked(folder: Path) -> Bundle:
    """Opens a bundle and its references, as a server would."""
    bundle = open_bundle(folder)
    references_for(bundle)
    return bundle


def cautions(name: ServedName, versions: Versions) -> list[str]:
    """What to know before a candidate is promoted."""
    try:
        live, candidate = checked(name.folder(versions.live)), checked(name.folder(versions.candidate or versions.live))
    except BundleError:
        return []
    found = [difference] if (difference := class_difference(live, candidate)) else []
    if versions.candidate and candidate.version == live.version:
        found.append(f"{candidate.name} has the same version as {live.name}, so it will give the same predictions.")
    if not references_for(candidate):
        found.append(
            f"{candidate.name} has no reference, so nothing watches for drift while it is live; run "
            f"`sufficio calibrate` on {candidate.folder}."
        )
    return found


def class_difference(live: Bundle, candidate: Bundle) -> str | None:
    if live.manifest.classes == candidate.manifest.classes:
        return None
    return (
        f"{candidate.name} has other classes than {live.name}, or another order. Their answers are compared by class "
        "name, and after a promotion a class's index may mean something else."
    )


def _changed(name: ServedName, versions: Versions, **changes: object) -> Versions:
    changed = versions.model_copy(update={**changes, "withdrawn": ()})
    # A bundle that the file forgot would count as a second model, and calls that name none would be ambiguous.
    in_use = set(map(name.folder, changed.folders))
    withdrawn = tuple(each for each in dict.fromkeys(versions.folders) if name.folder(each) not in in_use)
    changed = changed.model_copy(update={"withdrawn": withdrawn})
    name.write(changed)
    return changed
