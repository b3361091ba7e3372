"""`sufficio version`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from sufficio.bundle import version_changes as changes
from sufficio.bundle.versions import DEFAULT_SHARE, ServedName, Versions
from sufficio.errors import BundleError
from sufficio.progress import printable, say

version_app = typer.Typer(help="Try a new bundle on live traffic, promote it, or roll it back.", no_args_is_help=True)

_Name = Annotated[Path, typer.Argument(help="The path of the model that is served, such as models/washers.")]


@version_app.command("try")
def try_(
    name: _Name,
    new_bundle: Annotated[Path, typer.Argument(help="The bundle to try.")],
    share: Annotated[
        float | None, typer.Option(help=f"The share of requests that it audits too. Default: {DEFAULT_SHARE}.")
    ] = None,
) -> None:
    """Let a candidate audit a share of a model's requests. Callers still get the live version's answers."""
    if not ServedName.at(name).exists and ServedName.at(new_bundle.parent / name).exists:
        name = new_bundle.parent / name
    served = ServedName.at(name)
    _show(served, changes.start_trial(served, new_bundle, share))
    say(f"Compare the two in `sufficio console`, and then run: sufficio version promote {shlex.quote(str(name))}")


@version_app.command()
def stop(name: _Name) -> None:
    """End a trial without promoting its candidate."""
    served = ServedName.at(name)
    _show(served, changes.stop_trial(served))


@version_app.command()
def promote(name: _Name) -> None:
    """Make the candidate the live version."""
    served = ServedName.at(name)
    _show(served, changes.promote(served))
    say(f"To undo this, run: sufficio version rollback {shlex.quote(str(name))}")


@version_app.command()
def rollback(name: _Name) -> None:
    """Go back to the version that was live before the last promotion."""
    served = ServedName.at(name)
    _show(served, changes.roll_back(served))


@version_app.command()
def show(name: _Name) -> None:
    """Print a model's live version, its candidate and its earlier versions."""
    served = ServedName.at(name)
    _show(served, changes.current_versions(served))


def _show(name: ServedName, versions: Versions) -> None:
    lines = [f"{name.name}, from {name.file}" if name.has_file else f"{name.name}, which has no {name.file.name}"]
    lines.append(f"  live       {_described(name, versions.live)}")
    if versions.candidate:
        lines.append(f"  candidate  {_described(name, versions.candidate)}, on {100 * versions.share:g}% of requests")
    lines += [f"  previous   {_described(name, each)}" for each in versions.previous]
    lines += [f"  withdrawn  {each}" for each in versions.withdrawn]
    print("\n".join(map(printable, lines)), flush=True)
    for caution in changes.cautions(name, versions):
        say(f"warning: {caution}")


def _described(name: ServedName, written: str) -> str:
    try:
        return f"{written} (version {changes.checked(name.folder(written)).version})"
    except BundleError as error:
        return f"{written} (unusable: {error})"
