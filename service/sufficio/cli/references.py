"""`sufficio reference list` and `sufficio reference restore`."""

import json
from collections.abc import Iterator
from datetime import UTC
from pathlib import Path
from typing import Annotated

import typer

from sufficio.bundle.reading import open_bundle
from sufficio.bundle.references import StoredReference
from sufficio.bundle.restoring import ListedReference, list_references, restore_command, restore_reference
from sufficio.cli import options
from sufficio.progress import printable

reference_app = typer.Typer(help="List a bundle's references, or undo a calibration.", no_args_is_help=True)

_BundleArgument = Annotated[Path, typer.Argument(help="The bundle that holds the references.")]
_SOURCES_NAMED = 8


@reference_app.command("list")
def list_(bundle: _BundleArgument, as_json: options.JsonOption = False) -> None:
    """List the current references, and then the earlier ones from the last to be replaced."""
    opened = open_bundle(bundle)
    listed = list_references(opened)
    if as_json:
        print(json.dumps({"model_version": opened.version, "references": list(map(_figures, listed))}))
    elif listed:
        print("\n".join(printable(line) for each in listed for line in _lines(each)))
    else:
        print(printable(f"{opened.name} has no reference. `sufficio calibrate` makes one."))


@reference_app.command()
def restore(
    bundle: _BundleArgument,
    reference_id: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="A reference's id, or its start. Default: the last to be replaced."),
    ] = None,
) -> None:
    """Put an earlier reference back, and keep the one that it replaces."""
    opened = open_bundle(bundle)
    restored, replaced = restore_reference(opened, reference_id)
    print(printable(f"Restored {restored.id} in {opened.name}, made {_made(restored)} on {restored.reference.origin}."))
    print("A server that has this folder picks it up by itself.")
    if replaced:
        print(printable(f"The one that it replaces is kept. To undo this: {restore_command(opened, replaced)}"))


def _figures(listed: ListedReference) -> dict[str, object]:
    reference = listed.stored.reference
    return {
        "id": listed.stored.id,
        "current": listed.kept is None,
        "created": reference.created.isoformat(),
        "replaced": listed.kept.replaced.isoformat() if listed.kept else None,
        "origin": reference.origin,
        "images": reference.images,
        "model_version": reference.model_version,
        "search_id": reference.search_id,
        "sources": _sources(listed.stored),
        "unusable": listed.obstacle,
    }


def _lines(listed: ListedReference) -> Iterator[str]:
    stored, reference = listed.stored, listed.stored.reference
    state = "unusable" if listed.obstacle else "earlier" if listed.kept else "current"
    yield f"{stored.id}  {state:<8}  {_made(stored)}  {reference.images:,} images  {reference.search_id}"
    yield f"  From:    {reference.origin}"
    if named := [f"{name[:40]} ({rows:,})" for name, rows in _sources(stored).items()]:
        more = f" and {len(named) - _SOURCES_NAMED:,} more" * (len(named) > _SOURCES_NAMED)
        yield f"  Sources: {', '.join(named[:_SOURCES_NAMED])}{more}"
    if listed.obstacle:
        yield f"  It can no longer work: {listed.obstacle}."


def _sources(stored: StoredReference) -> dict[str, int]:
    inputs = stored.reference.inputs
    return {name: normal.rows for name, normal in sorted(inputs.sources.items())} if inputs else {}


def _made(stored: StoredReference) -> str:
    return f"{stored.reference.created.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
