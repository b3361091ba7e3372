"""The start and the end of a repair, whichever method comes between."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from threadpoolctl import threadpool_limits

from sufficio.auditing.model import LoadedModel
from sufficio.bundle.reading import Bundle, open_bundle
from sufficio.bundle.references import references_for, without_proxy_hash
from sufficio.bundle.writing import check_destination, staged_bundle
from sufficio.calibration.api import calibrate_locally
from sufficio.calibration.examples import RECOMMENDED_IMAGES
from sufficio.calibration.search_setup import BaselinePlan
from sufficio.errors import BundleError, InvalidInputError
from sufficio.inputs.datasets import Row
from sufficio.offline.cache import MeasurementCache
from sufficio.offline.runs import sample_of
from sufficio.progress import say
from sufficio.repair.data import RepairData, load
from sufficio.repair.encoding import BundleEncoder, Workspace
from sufficio.repair.evidence import GroupLabels
from sufficio.repair.findings import RepairAttempt, RepairFindings, cautions
from sufficio.repair.head_selection import HeadSelector
from sufficio.repair.options import RepairOptions
from sufficio.repair.splits import Splits, read_splits
from sufficio.repair.writing import copy_with_head
from sufficio.studies.compute import within_memory
from sufficio.studies.output import prepare_page, write_page


@dataclass
class RepairRun:
    """A repair under way: the old model, the data, and what chooses among new heads.

    The images are embedded when `data` is first read, so that a method can load its own models before that.
    """

    encoder: BundleEncoder
    splits: Splits
    workspace: Workspace
    options: RepairOptions

    @cached_property
    def data(self) -> RepairData:
        return load(self.splits, self.encoder, self.workspace)

    @cached_property
    def selector(self) -> HeadSelector:
        return HeadSelector.over(self.data.training, self.data.held_out)

    @cached_property
    def groups(self) -> GroupLabels:
        return GroupLabels(self.splits.rows, self.encoder.bundle.manifest.labels)

    def finish(self, attempt: RepairAttempt) -> RepairFindings:
        """Judges a method's new head, and writes the report. If the head helps, it writes the new bundle too."""
        old, data, options = self.encoder.bundle, self.data, self.options
        judged = data.test if len(data.test) else data.held_out
        embeddings = (
            self.workspace.encode_all(judged.files, attempt.encoder, "Testing").vectors
            if attempt.encoder is not self.encoder
            else judged.embeddings
        )
        before = self.encoder.head.evaluate(judged.embeddings, judged.classes).is_right
        after = attempt.chosen.head.evaluate(embeddings, judged.classes).is_right
        accuracies = self.groups.accuracies(judged, before, after)
        unrepaired = self.selector.judge("", self.encoder.head)
        gain = self.selector.gain(unrepaired, attempt.contenders)
        notes = list(cautions(old, self.splits, data, accuracies))
        found = RepairFindings(
            old,
            data,
            attempt,
            unrepaired.metrics,
            gain,
            accuracies,
            options.group_column,
            self.workspace.skipped,
            notes,
        )
        if found.gain.helps or options.force:
            with staged_bundle(options.output) as folder:
                staged = copy_with_head(attempt.encoder.bundle, attempt.chosen.head, folder)
                if not options.no_calibrate:
                    self._calibrate(staged, found)
            found.new = replace(staged, folder=options.output.absolute())
        figures = found.figures()
        write_page(options.report, found.page(figures), figures, found.skipped)
        return found

    def _calibrate(self, bundle: Bundle, found: RepairFindings) -> None:
        held_out = self.data.held_out
        rows = sample_of([Row(file) for file in held_out.files], RECOMMENDED_IMAGES)
        labels = sample_of(held_out.classes.tolist(), RECOMMENDED_IMAGES)
        model = LoadedModel(bundle, self.options.model, with_references=False)
        plan = BaselinePlan(model.default_search.baseline, becomes_default=False)
        reference = calibrate_locally(model, plan, rows, labels, self.workspace.cache, "a repair's held-out rows")
        found.calibration = {"search_id": reference.search_id, "images": reference.images}
        found.notes += [f"Calibration: {note}" for note in reference.notes]
        try:
            others = sorted(references_for(found.old))
        except BundleError:
            others = []
        if others := [each for each in others if without_proxy_hash(each) != without_proxy_hash(reference.search_id)]:
            found.notes.append(
                f"The old bundle also has a reference for {', '.join(others)}; `sufficio calibrate` makes one."
            )


@contextmanager
def start_repair(bundle: Path, dataset: Path, options: RepairOptions) -> Iterator[RepairRun]:
    """Checks every path and option before any long work, and opens the cache through which a repair resumes."""
    old = open_bundle(bundle)
    old.refuse_multi_label("a repair")
    folder = options.cache or options.output.absolute().parent / ".sufficio-repair"
    _check_apart(old.folder, options.output, {"--report": options.report, "--cache": folder, "DATASET": dataset})
    check_destination(options.output)
    options.model.search_settings(old)
    splits = read_splits(dataset, old.manifest.labels, options.label_column, options.group_column, options.splits)
    encoder = BundleEncoder(old, options.model.backend_choice)
    prepare_page(options.report, "--report")
    if folder.is_file():
        raise InvalidInputError(f"--cache is {folder}, which is a file; a repair needs a folder")
    with (
        closing(MeasurementCache(folder / "measures.db")) as cache,
        threadpool_limits(options.compute.threads),
        within_memory(),
    ):
        yield RepairRun(encoder, splits, Workspace(folder, cache), options)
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
