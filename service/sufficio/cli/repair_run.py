"""The start and the end of a repair, whichever method comes between."""

import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import typer
from threadpoolctl import threadpool_limits

from sufficio.auditing.request import search_settings
from sufficio.bundle.reading import Bundle, open_bundle
from sufficio.bundle.references import references_for
from sufficio.bundle.writing import check_destination, staged_bundle
from sufficio.calibration.examples import RECOMMENDED_IMAGES
from sufficio.cli import study
from sufficio.cli.calibrate import calibrate_new
from sufficio.cli.repair import Destination, Source
from sufficio.cli.repair_summary import summary
from sufficio.errors import BundleError, InvalidInputError
from sufficio.offline.cache import Cache
from sufficio.progress import printable, say
from sufficio.repair.data import Data, load
from sufficio.repair.encoding import BundleEncoder, Workspace
from sufficio.repair.evidence import Groups
from sufficio.repair.findings import Attempt, Findings, cautions
from sufficio.repair.head_selection import HeadSelector
from sufficio.repair.splits import Splits, read_splits
from sufficio.repair.writing import copy_with_head
from sufficio.studies.subject import sample_of

_DOES_NOT_HELP = 3


@dataclass
class Run:
    """The images are embedded when `data` is first read, so that a method can load its own models before that."""

    encoder: BundleEncoder
    splits: Splits
    workspace: Workspace
    destination: Destination
    group_column: str | None

    @cached_property
    def data(self) -> Data:
        return load(self.splits, self.encoder, self.workspace)

    @cached_property
    def rule(self) -> HeadSelector:
        return HeadSelector.over(self.data.training, self.data.held_out)

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.splits.rows, self.encoder.bundle.manifest.labels)

    def finish(self, attempt: Attempt) -> None:
        old, data, destination = self.encoder.bundle, self.data, self.destination
        judged = data.test if len(data.test) else data.held_out
        embeddings = (
            self.workspace.encode_all(judged.files, attempt.encoder, "Testing").vectors
            if attempt.encoder is not self.encoder
            else judged.embeddings
        )
        before = self.encoder.head.standing(judged.embeddings, judged.classes).is_right
        after = attempt.chosen.head.standing(embeddings, judged.classes).is_right
        accuracies, unrepaired = self.groups.accuracies(judged, before, after), self.rule.judge("", self.encoder.head)
        gain, notes = self.rule.gain(unrepaired, attempt.contenders), list(cautions(old, self.splits, data, accuracies))
        found = Findings(
            old, data, attempt, unrepaired.verdict, gain, accuracies, self.group_column, self.workspace.skipped, notes
        )
        if found.gain.helps or destination.force:
            with staged_bundle(destination.bundle) as folder:
                staged = copy_with_head(attempt.encoder.bundle, attempt.chosen.head, folder)
                if destination.calibrate:
                    self._calibrate(staged, found)
            found.new = replace(staged, folder=destination.bundle.absolute())
        figures = found.figures()
        study.write(destination.report, found.page(figures), figures, found.skipped, as_json=destination.as_json)
        if not destination.as_json:
            print("\n".join(map(printable, summary(found))))
        if not found.new:
            say("No bundle was written. Add --force to write it all the same.")
            raise typer.Exit(_DOES_NOT_HELP)

    def _calibrate(self, bundle: Bundle, found: Findings) -> None:
        held_out = self.data.held_out
        files, labels = (
            sample_of(held_out.files, RECOMMENDED_IMAGES),
            sample_of(held_out.classes.tolist(), RECOMMENDED_IMAGES),
        )
        search, folder = self.destination.search, self.workspace.folder
        reference, notes = calibrate_new(bundle, files, labels, search, self.encoder.choice, folder)
        found.calibration = {"search_id": reference.search_id, "images": reference.images}
        found.notes += [f"Calibration: {note}" for note in notes]
        try:
            others = sorted(references_for(found.old).keys() - {reference.search_id})
        except BundleError:
            others = []
        if others:
            found.notes.append(
                f"The old bundle also has a reference for {', '.join(others)}; `sufficio calibrate` makes one."
            )


@contextmanager
def started(source: Source, destination: Destination) -> Iterator[Run]:
    old = open_bundle(source.bundle)
    folder = destination.cache or destination.bundle.absolute().parent / ".sufficio-repair"
    _check_apart(
        old.folder, destination.bundle, {"--report": destination.report, "--cache": folder, "DATASET": source.dataset}
    )
    check_destination(destination.bundle)
    search_settings(old.manifest, destination.search)
    names = source.split, source.held_out_split, source.test_split
    splits = read_splits(source.dataset, old.manifest.labels, source.label_column, source.group_column, names)
    encoder = BundleEncoder(old, source.choice)
    study.prepare_page(destination.report, "--report")
    if folder.is_file():
        raise InvalidInputError(f"--cache is {folder}, which is a file; a repair needs a folder")
    with (
        closing(Cache(folder / "measures.db")) as cache,
        threadpool_limits(source.choice.threads),
        study.within_memory(),
        _stopping_cleanly(),
    ):
        try:
            yield Run(encoder, splits, Workspace(folder, cache, study.progress), destination, source.group_column)
        except KeyboardInterrupt:
            say("Stopped. Repeat the command to go on from here.")
            raise
        if cache.reused:
            say(f"Reused {cache.reused:,} of {cache.reused + cache.measured:,} measurements from {folder}.")


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """SIGTERM, which ends a Kubernetes job, acts as Ctrl-C does, and so leaves no half-written bundle."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _check_apart(old: Path, new: Path, others: dict[str, Path]) -> None:
    old, new = old.resolve(), new.resolve()
    if old.is_relative_to(new) or new.is_relative_to(old):
        raise InvalidInputError(
            "-o would change the old bundle, which a repair leaves as it is; name a folder apart from it"
        )
    for name, path in others.items():
        if path.resolve().is_relative_to(new) or (name != "DATASET" and path.resolve().is_relative_to(old)):
            raise InvalidInputError(f"{name} is {path}, inside a bundle; name a place outside both bundles")
