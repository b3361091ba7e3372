"""The start and the end of a repair, whichever method comes between."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import typer
from threadpoolctl import threadpool_limits

from sufficio.bundle.names import short_name
from sufficio.bundle.reading import Bundle, open_bundle
from sufficio.bundle.references import references_for
from sufficio.bundle.writing import check_destination, staged_bundle
from sufficio.cli import study
from sufficio.cli.calibrate import calibrate_new
from sufficio.cli.repair import Destination, Source
from sufficio.cli.terminal import printable, say
from sufficio.errors import BundleError, InvalidInputError
from sufficio.inputs.datasets import class_indices
from sufficio.pipeline.calibration.examples import RECOMMENDED_IMAGES
from sufficio.pipeline.jobs import search_settings
from sufficio.repair.data import Data, Splits, load, read_splits
from sufficio.repair.encoding import BundleEncoder, Workspace
from sufficio.repair.evidence import Groups
from sufficio.repair.findings import Attempt, Findings, cautions
from sufficio.repair.rule import LEAST_GAIN, Rule
from sufficio.repair.writing import copy_with_head
from sufficio.studies.cache import Cache
from sufficio.studies.subject import sample_of

_DOES_NOT_HELP = 3
_GROUPS_SHOWN = 12


@dataclass
class Run:
    """The images are embedded when `data` is first read, so that a method can load its own models before that."""

    encoder: BundleEncoder
    splits: Splits
    workspace: Workspace
    destination: Destination

    @cached_property
    def data(self) -> Data:
        return load(self.splits, self.encoder, self.workspace)

    @cached_property
    def rule(self) -> Rule:
        return Rule.over(self.data.training, self.data.held_out)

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
        found = Findings(old, data, attempt, unrepaired.verdict, gain, accuracies, self.workspace.skipped, notes)
        if found.gain.helps or destination.force:
            with staged_bundle(destination.bundle) as folder:
                staged = copy_with_head(attempt.encoder.bundle, attempt.chosen.head, folder)
                if destination.calibrate:
                    self._calibrate(staged, found)
            found.new = replace(staged, folder=destination.bundle.absolute())
        figures = found.figures()
        study.write(destination.report, found.page(figures), figures, found.skipped, as_json=destination.as_json)
        if not destination.as_json:
            print("\n".join(map(printable, _summary(found))))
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
    splits = read_splits(source.dataset, source.label_column, source.group_column, source.split, source.held_out_split)
    class_indices(splits.rows, old.manifest.labels)
    encoder = BundleEncoder(old, source.choice)
    study.prepare_page(destination.report, "--report")
    if folder.is_file():
        raise InvalidInputError(f"--cache is {folder}, which is a file; a repair needs a folder")
    with (
        closing(Cache(folder / "measures.db")) as cache,
        threadpool_limits(source.choice.threads),
        study.within_memory(),
    ):
        try:
            yield Run(encoder, splits, Workspace(folder, cache, study.progress), destination)
        except KeyboardInterrupt:
            say("Stopped. Repeat the command to go on from here.")
            raise
        if cache.reused:
            say(f"Reused {cache.reused:,} of {cache.reused + cache.measured:,} measurements from {folder}.")


def _check_apart(old: Path, new: Path, others: dict[str, Path]) -> None:
    old, new = old.resolve(), new.resolve()
    if old.is_relative_to(new) or new.is_relative_to(old):
        raise InvalidInputError(
            "-o would change the old bundle, which a repair leaves as it is; name a folder apart from it"
        )
    for name, path in others.items():
        if path.resolve().is_relative_to(new) or (name != "DATASET" and path.resolve().is_relative_to(old)):
            raise InvalidInputError(f"{name} is {path}, inside a bundle; name a place outside both bundles")


def _summary(found: Findings) -> Iterator[str]:
    chosen, accuracies, gain = found.attempt.chosen, found.accuracies, found.gain
    outcome = "helps" if found.gain.helps else "does not help"
    yield (
        f"The repair {outcome} by the rule (accuracy in the worst and the average "
        f"held-out class × cluster): {found.before.score:.3f} -> {chosen.verdict.score:.3f}, from {chosen.rows}."
    )
    yield (
        f"On rows that did not choose it, it gains {gain.mean:.3f} and costs {max(gain.cost, 0):.3f} in accuracy. "
        f"The rule takes a gain of {LEAST_GAIN} over the cost."
    )
    yield f"Accuracy on the {'test' if len(found.data.test) else 'held-out'} images, with 95% intervals:"
    cells = accuracies.groups if len(accuracies.groups) <= _GROUPS_SHOWN else accuracies.by_group[:_GROUPS_SHOWN]
    names = [", ".join(filter(None, (short_name(each.label or ""), each.group)))[:40] for each in cells] + ["all"]
    for name, each in zip(names, [*cells, accuracies.overall], strict=True):
        before, after = (
            f"{share.value:4.0%} ({share.low:.0%} to {share.high:.0%})" for share in (each.before, each.after)
        )
        yield f"  {name:<{max(map(len, names))}} {each.images:>7,}  {before:<19} -> {after}"
    yield from (f"Note: {note}" for note in found.notes)
    if found.new:
        state = f"calibrated for {found.calibration['search_id']}" if found.calibration else "not calibrated"
        yield f"Wrote {found.new.folder} (version {found.new.version}, {state})"
