"""A loaded bundle, and the stages that a job goes through on it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from sufficio.audit.baselines import make_maskable
from sufficio.audit.decision import DecisionRule
from sufficio.audit.observation import Observation
from sufficio.audit.probes import Floats, MaskableImage, Probe, Steps
from sufficio.audit.procedure import Classifier, PartialAudit, start_audit
from sufficio.audit.reference import flag_for
from sufficio.audit.regions import RegionMap, grid_regions
from sufficio.audit.results import AttributionMethod, Evidence, RegionSource
from sufficio.audit.settings import Baseline, SearchSettings
from sufficio.auditing.request import Audit, Job, ModelIdentity, SearchDefaults, search_settings
from sufficio.bundle.reading import MANIFEST_FILE, MODEL_FILE, PARSER_FILE, Bundle
from sufficio.bundle.references import StoredReference
from sufficio.errors import BundleError, ModelError
from sufficio.inputs.decoding import OpenedImage, open_image
from sufficio.inputs.framing import Frame, Geometry
from sufficio.inputs.reduction import Decoded, decode_for
from sufficio.inputs.region_masks import RegionMask, name_regions, open_region_mask
from sufficio.inputs.tensors import InputTensor, to_picture
from sufficio.runtime.backends import BackendChoice, open_backend
from sufficio.runtime.proxy import ProxiedBackend
from sufficio.runtime.region_segmenter import RegionSegmenter


@dataclass(frozen=True)
class Admitted:
    """A job that is within the limits. Nothing has been decoded yet."""

    image: OpenedImage | Floats
    mask: RegionMask | None
    search: SearchSettings
    top_k: int

    @property
    def pixels(self) -> int:
        image_pixels = self.image.pixels if isinstance(self.image, OpenedImage) else 0
        return image_pixels + (self.mask.labels.pixels if self.mask else 0)


@dataclass(frozen=True)
class Prepared:
    """All that the audit needs, at the model's input size. The full-size image is no longer held."""

    maskable: MaskableImage
    regions: RegionMap
    geometry: Geometry
    search: SearchSettings
    top_k: int


class Model:
    def __init__(
        self, bundle: Bundle, references: Mapping[str, StoredReference], defaults: SearchDefaults, choice: BackendChoice
    ) -> None:
        self.name, self.version, self.manifest = bundle.name, bundle.version, bundle.manifest
        self.defaults = defaults
        self.default_search = search_settings(self.manifest, defaults)
        self.reference = references.get(self.default_search.search_id)
        self._references = references
        # The band and the risk from the logits do not depend on the search, so any reference will do for them.
        self._any_reference = self.reference or next(iter(references.values()), None)
        try:
            self.backend = open_backend(bundle, choice)
            if defaults.uses_proxy(self.manifest):
                self.backend = ProxiedBackend(self.backend, bundle, choice.threads)
            parser = bundle.folder / PARSER_FILE
            self._parser = RegionSegmenter(parser, choice.threads) if self.manifest.regions.parser else None
        except ModelError as error:
            raise BundleError(f"{error} Copy the whole bundle, or export it again") from error
        self.classifier = self._describe(bundle)

    @property
    def attribution_method(self) -> AttributionMethod:
        return AttributionMethod.GRAD_CAM if self.manifest.graph.grad_cam else AttributionMethod.OCCLUSION

    def warm_up(self) -> None:
        """Runs every batch size and the parser once, so that no request waits for their set-up."""
        self.backend.warm_up()
        self.prepare(self.admit(Job(np.zeros((8, 8, 3), np.uint8))))

    def admit(self, job: Job) -> Admitted:
        search = search_settings(self.manifest, self.defaults, job.budget, job.baseline, job.search)
        image = (
            job.image.for_model(self.manifest.preprocessing)
            if isinstance(job.image, InputTensor)
            else open_image(job.image)
        )
        mask = None
        if job.region_mask is not None:
            names = job.region_names or self.manifest.regions.names
            mask = open_region_mask(job.region_mask, names, upright=job.region_mask_upright)
        return Admitted(image, mask, search, job.top_k)

    def prepare(self, job: Admitted) -> Prepared:
        preprocessing, scheme = self.manifest.preprocessing, self.manifest.regions
        if isinstance(job.image, OpenedImage):
            decoded = decode_for(job.image, preprocessing, scheme.parser)
            tensor, frame = decoded.tensor(preprocessing), decoded.frame(preprocessing)
        else:
            tensor, size = job.image, preprocessing.size[::-1]
            decoded, frame = Decoded(to_picture(tensor, preprocessing), 1, size), Frame(size, size, (0, 0), size)
        if job.mask:
            regions = job.mask.to_regions(frame, decoded.orientation)
        elif self._parser and scheme.parser:
            labels = self._parser.label(decoded.tensor(scheme.parser))
            regions = name_regions(frame.sample(labels), scheme.names, RegionSource.PARSER)
        else:
            regions = grid_regions(preprocessing.size)
        maskable = make_maskable(tensor, job.search.baseline)
        return Prepared(maskable, regions, frame.geometry(decoded.orientation), job.search, job.top_k)

    def opening(self, job: Prepared, reseed: int = 0) -> Steps[PartialAudit]:
        return start_audit(self.classifier, job.maskable.image, job.regions, job.search, job.top_k, reseed)

    def conclude(self, job: Prepared, evidence: Evidence) -> Audit:
        """Adds what the model's identity and its references have to say."""
        identity = ModelIdentity(self.name, self.version, job.search.search_id)
        audit = Audit(**vars(evidence), model=identity, geometry=job.geometry)
        if self._any_reference is None:
            return audit
        seen, own = Observation.of(evidence), self._references.get(identity.search_id)
        if own and own.reference.areas and (percentile := own.reference.areas.percentile(seen)) is not None:
            audit = replace(audit, mps=replace(audit.mps, percentile=percentile, flag=flag_for(percentile)))
        if own and own.reference.risks:
            return replace(audit, error_risk=own.reference.risks.risk(seen))
        risks = self._any_reference.reference.risks
        return replace(audit, error_risk=risks.from_logits.risk(seen)) if risks else audit

    def _blank(self) -> MaskableImage:
        preprocessing = self.manifest.preprocessing
        return make_maskable(np.zeros((preprocessing.channels, *preprocessing.size), np.float32), Baseline.ZERO)

    def _describe(self, bundle: Bundle) -> Classifier:
        manifest = self.manifest
        mismatch = (
            f"{bundle.folder / MANIFEST_FILE} does not match {'the remote model' if manifest.remote else MODEL_FILE}"
        )
        try:
            (zero,) = self.backend.run([(self._blank(), Probe())])
        except ModelError as error:
            raise BundleError(f"{mismatch}: {error}. Undo the edit, or export again") from error
        if max(len(zero.logits), 2) != len(manifest.labels):
            raise BundleError(f"{mismatch}: {len(manifest.labels)} labels for {len(zero.logits)} outputs")
        band_width = self._any_reference.reference.band_width if self._any_reference else manifest.audit.band_width
        return Classifier(manifest.labels, DecisionRule(manifest.threshold), band_width, zero.logits)
