"""A loaded bundle, and the stages that a job goes through on it."""

from dataclasses import dataclass

import numpy as np

from sufficio.audit.baselines import make_canvas
from sufficio.audit.decision import DecisionRule
from sufficio.audit.probes import Canvas, MapRequest, Probe, Steps
from sufficio.audit.procedure import Classifier, audit_steps
from sufficio.audit.regions import RegionMap, grid_regions
from sufficio.audit.results import AttributionMethod, RegionSource
from sufficio.audit.settings import Baseline, SearchMethod, SearchSettings, default_budget
from sufficio.bundle.reading import MANIFEST_FILE, MODEL_FILE, PARSER_FILE, Bundle
from sufficio.errors import BundleError, ModelError
from sufficio.inputs.colour import to_eight_bit
from sufficio.inputs.decoding import OpenedImage, open_image
from sufficio.inputs.framing import Frame, Geometry
from sufficio.inputs.region_masks import RegionMask, name_regions, open_region_mask
from sufficio.inputs.tensors import to_tensor
from sufficio.pipeline.jobs import Audit, Job, ModelIdentity, SearchDefaults, choose
from sufficio.runtime.backend import Backend
from sufficio.runtime.onnx_backend import DEFAULT_MAX_BATCH, OnnxBackend
from sufficio.runtime.parser import RegionParser


@dataclass(frozen=True)
class Admitted:
    """A job that is within the limits. Nothing has been decoded yet."""

    image: OpenedImage
    mask: RegionMask | None
    search: SearchSettings
    top_k: int

    @property
    def pixels(self) -> int:
        return self.image.pixels + (self.mask.labels.pixels if self.mask else 0)


@dataclass(frozen=True)
class Prepared:
    """All that the audit needs, at the model's input size. The full-size image is no longer held."""

    canvas: Canvas
    regions: RegionMap
    geometry: Geometry
    search: SearchSettings
    top_k: int


class Model:
    def __init__(
        self, bundle: Bundle, defaults: SearchDefaults, threads: int, max_batch: int = DEFAULT_MAX_BATCH
    ) -> None:
        self.name, self.version, self.manifest = bundle.name, bundle.version, bundle.manifest
        self.defaults = defaults
        try:
            self.backend: Backend = OnnxBackend(bundle.folder / MODEL_FILE, self.manifest, threads, max_batch)
            self._parser = RegionParser(bundle.folder / PARSER_FILE, threads) if self.manifest.regions.parser else None
        except ModelError as error:
            raise BundleError(f"{error} Copy the whole bundle, or export it again") from error
        self.classifier = self._describe(bundle)

    @property
    def attribution_method(self) -> AttributionMethod:
        return AttributionMethod.GRAD_CAM if self.manifest.graph.grad_cam else AttributionMethod.OCCLUSION

    def search_settings(
        self, budget: int | None = None, baseline: str | None = None, search: str | None = None
    ) -> SearchSettings:
        """The request's settings come first, then the operator's, then the bundle's."""
        stored, defaults = self.manifest.audit, self.defaults
        method = choose(SearchMethod, search or defaults.search or stored.search, "search")
        # A budget set for one search would not suit the other.
        budgets = (
            budget,
            defaults.budget if method == (defaults.search or stored.search) else None,
            stored.budget if method == stored.search else None,
            default_budget(method, has_grad_cam=self.manifest.graph.grad_cam is not None),
        )
        return SearchSettings(
            method,
            min(next(value for value in budgets if value is not None), defaults.max_budget),
            choose(Baseline, baseline or defaults.baseline or stored.baseline, "baseline"),
        )

    def warm_up(self) -> None:
        """Runs every batch size and the parser once, so that no request waits for their set-up."""
        for size in range(2, self.backend.max_batch + 1) if not self.manifest.graph.fixed_batch else ():
            self.backend.run([(self._blank(), Probe(map=MapRequest()))] * size)
        self.prepare(self.admit(Job(np.zeros((8, 8, 3), np.uint8))))

    def admit(self, job: Job) -> Admitted:
        search = self.search_settings(job.budget, job.baseline, job.search)
        image, mask = open_image(job.image), None
        if job.region_mask is not None:
            names = job.region_names or self.manifest.regions.names
            mask = open_region_mask(job.region_mask, names, upright=job.region_mask_upright)
        return Admitted(image, mask, search, job.top_k)

    def prepare(self, job: Admitted) -> Prepared:
        preprocessing, scheme = self.manifest.preprocessing, self.manifest.regions
        picture, orientation = job.image.decode()
        picture = to_eight_bit(picture)
        frame = Frame.plan(picture.size, preprocessing)
        if job.mask:
            regions = job.mask.to_regions(frame, orientation)
        elif self._parser and scheme.parser:
            labels = self._parser.label(to_tensor(picture, scheme.parser))
            regions = name_regions(frame.sample(labels), scheme.names, RegionSource.PARSER)
        else:
            regions = grid_regions(preprocessing.size)
        canvas = make_canvas(to_tensor(picture, preprocessing), job.search.baseline)
        return Prepared(canvas, regions, frame.geometry(orientation), job.search, job.top_k)

    def steps(self, job: Prepared) -> Steps[Audit]:
        evidence = yield from audit_steps(self.classifier, job.canvas.image, job.regions, job.search, job.top_k)
        identity = ModelIdentity(self.name, self.version, job.search.search_id)
        return Audit(**vars(evidence), model=identity, geometry=job.geometry)

    def _blank(self) -> Canvas:
        preprocessing = self.manifest.preprocessing
        return make_canvas(np.zeros((preprocessing.channels, *preprocessing.size), np.float32), Baseline.ZERO)

    def _describe(self, bundle: Bundle) -> Classifier:
        manifest = self.manifest
        mismatch = f"{bundle.folder / MANIFEST_FILE} does not match {MODEL_FILE}"
        try:
            (zero,) = self.backend.run([(self._blank(), Probe())])
        except ModelError as error:
            raise BundleError(f"{mismatch}: {error}. Undo the edit, or export again") from error
        if max(len(zero.logits), 2) != len(manifest.labels):
            raise BundleError(f"{mismatch}: {len(manifest.labels)} labels for {len(zero.logits)} outputs")
        return Classifier(manifest.labels, DecisionRule(manifest.threshold), manifest.audit.band_width, zero.logits)
