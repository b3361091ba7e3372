"""Loads the models that a SAGE repair needs, says what it will cost, and runs its steps."""

from collections.abc import Iterator, Sequence

from sufficio.calibration.examples import RECOMMENDED_IMAGES
from sufficio.calibration.input_readings import MOST_PASSES_FOR_AN_IMAGE
from sufficio.errors import needing
from sufficio.progress import say
from sufficio.repair.describing import describe_sage
from sufficio.repair.findings import RepairFindings
from sufficio.repair.generation import cost
from sufficio.repair.generation.settings import FineTuneOptions, SamplingOptions, Teaching
from sufficio.repair.generation.synthetic import repair_with_generator
from sufficio.repair.run import RepairRun
from sufficio.repair.sage import balance_real
from sufficio.repair.sub_labels import find_sub_labels

_LONG_SECONDS = 2 * 3600


class SagePlan:
    """A SAGE repair with its models loaded, whose cost can be asked before it is carried out."""

    def __init__(
        self,
        run: RepairRun,
        *,
        embedder: str | None,
        generator: str | None,
        teaching: Teaching,
        sampling: SamplingOptions,
        tuning: FineTuneOptions | None,
    ) -> None:
        self._run, self._sampling, self._seed, compute = run, sampling, teaching.seed, run.options.compute
        self._sample = cost.sample_files([row.file for row in run.splits.training])
        self._embedder = self._generator = self._tuner = None
        with needing("cpu,generate" if generator else "cpu,export"):
            if generator:
                from sufficio.repair.generation.diffusion import DiffusionGenerator

                self._generator = DiffusionGenerator(generator, run.encoder.bundle.manifest.labels, teaching, compute)
            if embedder:
                from sufficio.repair.embedder import HubEncoder

                self._embedder = HubEncoder(embedder, compute)
            if tuning:
                from sufficio.repair.generation.tuning import FineTuner

                self._tuner = FineTuner(tuning, run.encoder, self._sample, compute)

    def cost_lines(self, costs: Sequence[cost.StepCost]) -> Iterator[str]:
        total = sum(each.seconds for each in costs)
        yield f"Expected cost: about {_duration(total)}, less what is cached, plus the clustering and the refits."
        yield from (f"  {_duration(each.seconds):>7} to {each.work}" for each in costs)
        if self._generator and self._generator.placement.device.type == "cpu" and total > _LONG_SECONDS:
            yield "The generator is on the CPU. `--generator none` balances the real images in its place."

    def carry_out(self) -> RepairFindings:
        run, synthetic = self._run, None
        encoder, workspace, training = run.encoder, run.workspace, run.data.training
        # The bundle's own embedding counts too: a hub model may overlook what this one leans on, such as a background.
        views = [training.embeddings]
        if self._embedder:
            views.append(workspace.encode_all(training.files, self._embedder, "Embedding for sub-labels").vectors)
        found = find_sub_labels(views, training.classes, self._seed)
        purity = run.groups.purity(training, found.of_rows)
        pure = (
            f" Their purity by group is {purity.value:.0%}, against {purity.chance:.0%} for one cluster."
            if purity
            else ""
        )
        say(f"Found {found.count:,} sub-labels.{pure}")
        real = balance_real(encoder.head, training, found, run.selector)
        if self._generator:
            synthetic = repair_with_generator(
                self._generator,
                self._tuner,
                self._sampling,
                encoder,
                run.data,
                found,
                real.merged,
                run.selector,
                workspace,
            )
        return run.finish(describe_sage(found, real, synthetic, encoder, training, run.groups))

    def costs(self) -> Iterator[cost.StepCost]:
        run, sample, sampling, training = self._run, self._sample, self._sampling, len(self._run.splits.training)
        images = len(run.splits.rows) + (
            sampling.training_images + sampling.validation_images if self._generator else 0
        )
        # A tuned model embeds them all again.
        images *= 2 if self._tuner else 1
        yield (own := cost.embedding_cost(run.encoder, "the bundle", sample, images))
        if self._embedder:
            yield cost.embedding_cost(self._embedder, "the embedder", sample, training)
        if self._generator:
            yield from cost.generator_costs(self._generator, sampling, sample)
        if self._tuner:
            yield cost.tuning_cost(self._tuner, sample, training + sampling.training_images)
        if not run.options.no_calibrate:
            audits = min(len(run.splits.held_out) or training // 5, RECOMMENDED_IMAGES)
            passes = 1 + run.options.model.search_settings(run.encoder.bundle).budget + MOST_PASSES_FOR_AN_IMAGE
            yield cost.StepCost(f"calibrate on {audits:,} images, at most", own.seconds / images * passes * audits)


def _duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{max(seconds, 1):.0f} s"
