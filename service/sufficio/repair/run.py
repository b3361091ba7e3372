"""The start and the end of a repair, whichever method comes between."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from sufficio.bundle.reading import Bundle
from sufficio.bundle.writing import staged_bundle
from sufficio.calibration.examples import RECOMMENDED_IMAGES
from sufficio.inputs.datasets import Row
from sufficio.offline.runs import sample_of
from sufficio.repair.calibrating import calibrate_repaired, calibration_notes
from sufficio.repair.data import RepairData, load
from sufficio.repair.encoding import BundleEncoder, Workspace
from sufficio.repair.evidence import GroupLabels
from sufficio.repair.findings import RepairAttempt, RepairFindings, cautions
from sufficio.repair.head_selection import HeadSelector
from sufficio.repair.options import RepairOptions
from sufficio.repair.preparation import cache_folder, open_for_repair, open_workspace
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
        origin = "a repair's held-out rows"
        reference = calibrate_repaired(bundle, self.options.model, rows, labels, self.workspace.cache, origin)
        found.calibration = {"search_id": reference.search_id, "images": reference.images}
        found.notes += calibration_notes(found.old, reference)


@contextmanager
def start_repair(bundle: Path, dataset: Path, options: RepairOptions) -> Iterator[RepairRun]:
    """Checks every path and option before any long work, and opens the cache through which a repair resumes."""
    folder = cache_folder(options.cache, options.output)
    written = {"--report": options.report, "--cache": folder}
    old = open_for_repair(bundle, options.output, options.model, written=written, read={"DATASET": dataset})
    splits = read_splits(dataset, old.manifest.labels, options.label_column, options.group_column, options.splits)
    encoder = BundleEncoder(old, options.model.backend_choice)
    prepare_page(options.report, "--report")
    with open_workspace(folder, options.compute.threads) as workspace, within_memory():
        yield RepairRun(encoder, splits, workspace, options)
