"""The one path that audits an image: open it, decode it, predict, search, and rank the result against the reference.

`LoadedModel.audit` goes through those stages at once. A server goes through the same ones, with a queue before each.
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
from PIL import Image

from sufficio.audit.areas import flag_for
from sufficio.audit.backgrounds import Backgrounds
from sufficio.audit.baselines import make_maskable
from sufficio.audit.classifier import Classifier
from sufficio.audit.image_properties import ImageProperties, middle_of
from sufficio.audit.observation import Observation
from sufficio.audit.probes import Floats, Mask, MaskableImage, Outcome, Probe, Steps, drive
from sufficio.audit.procedure import PartialAudit, start_audit
from sufficio.audit.regions import RegionMap, grid_regions
from sufficio.audit.results import Evidence, Mps, RegionSource
from sufficio.audit.settings import SearchSettings
from sufficio.auditing.options import ModelOptions
from sufficio.auditing.request import Audit, AuditRequest, ModelIdentity
from sufficio.bundle.names import class_index
from sufficio.bundle.reading import MANIFEST_FILE, MODEL_FILE, PARSER_FILE, Bundle
from sufficio.bundle.references import omits_proxy_hash, references_for
from sufficio.errors import BundleError, InvalidInputError, ModelError
from sufficio.inputs.decoding import OpenedImage, open_image
from sufficio.inputs.framing import Frame, Geometry
from sufficio.inputs.region_masks import RegionMask, name_regions, open_region_mask
from sufficio.inputs.tensors import DecodedImage, InputTensor, decode_for, normalise, properties_of, to_picture
from sufficio.runtime.backend import blank_pass
from sufficio.runtime.backends import open_backend
from sufficio.runtime.onnx_backend import ProxiedBackend
from sufficio.runtime.region_segmenter import RegionSegmenter

Result = TypeVar("Result")


@dataclass(frozen=True)
class OpenedRequest:
    """A request whose options and image headers have been checked. No pixel has been decoded yet."""

    request: AuditRequest
    image: OpenedImage | Floats
    mask: RegionMask | None
    search: SearchSettings
    target_label: int | None = None

    @property
    def pixels(self) -> int:
        image_pixels = self.image.pixels if isinstance(self.image, OpenedImage) else 0
        return image_pixels + (self.mask.labels.pixels if self.mask else 0)


@dataclass(frozen=True)
class PreparedImage:
    """An image at its model's input size, ready to be audited. Of the full-size image, only its `middle` is held."""

    model: "LoadedModel"
    maskable: MaskableImage
    regions: RegionMap
    geometry: Geometry
    middle: Image.Image
    search: SearchSettings
    top_k: int
    request_id: str
    target_label: int | None = None
    return_evidence: bool = False

    @cached_property
    def properties(self) -> ImageProperties:
        """Measured on first use, since only monitoring and calibration read them."""
        size = self.geometry.image_width, self.geometry.image_height
        return properties_of(self.maskable.image, self.model.manifest.preprocessing, self.middle, size)

    def start(self, reseed: int = 0) -> Steps[PartialAudit]:
        classifier, image = self.model.classifier, self.maskable.image
        options = self.top_k, reseed, self.target_label, self.model.options.occlusion
        return start_audit(classifier, image, self.regions, self.search, *options)

    def run(self, steps: Steps[Result]) -> Result:
        """Runs steps of this image's audit on the calling thread, with no batch-mates."""
        return drive(
            steps, lambda probes: self.model.backend.run([(each.image or self.maskable, each) for each in probes])
        )

    def logits(self) -> Floats:
        """The model's outputs for the whole image, in one pass."""
        return self.model.backend.run([(self.maskable, Probe())])[0].logits

    def conclude(self, evidence: Evidence) -> Audit:
        """Adds the model's identity and, where it is calibrated, the area's percentile and the error risk."""
        model, risk = self.model, None
        if model.any_reference:
            seen, own = Observation.of(evidence), model.references.get(self.search.search_id)
            if own and own.reference.areas and (percentile := own.reference.areas.percentile(seen)) is not None:
                evidence = replace(
                    evidence, mps=replace(evidence.mps, percentile=percentile, flag=flag_for(percentile))
                )
            if own and own.reference.risks:
                risk = own.reference.risk(seen)
            elif risks := model.any_reference.risks:
                risk = risks.from_logits.risk(seen)
        if self.return_evidence and (mask := evidence.mps.mask) is not None:
            passed, bare = (np.asarray(self.masked_picture(evidence.mps, keep)) for keep in (mask, mask & False))
            evidence = replace(evidence, mps=replace(evidence.mps, evidence=passed, evidence_background=bare))
        identity = ModelIdentity(model.name, model.version, self.search.search_id)
        return Audit(
            **vars(evidence), model=identity, geometry=self.geometry, error_risk=risk, request_id=self.request_id
        )

    def audit(self, reseed: int = 0) -> Audit:
        return self.conclude(self.run(self.run(self.start(reseed)).search()))

    def picture(self) -> Image.Image:
        """The image as the model sees it."""
        return to_picture(self.maskable.image, self.model.manifest.preprocessing)

    def maskable_for(self, mps: Mps) -> MaskableImage:
        """The image over the baseline that a search used."""
        backgrounds = self.model.classifier.backgrounds
        if mps.rival and backgrounds:
            return backgrounds.behind(self.maskable.image, mps.rival.background)
        return self.maskable

    def masked_picture(self, mps: Mps, keep: Mask) -> Image.Image:
        """What the model is given for a mask of this search."""
        return to_picture(self.maskable_for(mps).painted(keep), self.model.manifest.preprocessing)


class LoadedModel:
    """A bundle on its backend. It is safe to share between threads."""

    def __init__(self, bundle: Bundle, options: ModelOptions, *, with_references: bool = True) -> None:
        self.bundle, self.options = bundle, options
        self.name, self.version, self.manifest = bundle.name, bundle.version, bundle.manifest
        self.references = references_for(bundle) if with_references else {}
        self.default_search = self._search_for()
        self.reference = self.references.get(self.default_search.search_id)
        # The band, the risk from the logits and the sources' normals do not depend on the search, so any will do.
        stored = self.reference or min(
            self.references.values(), key=lambda each: not each.reference.inputs, default=None
        )
        self.any_stored_reference = stored
        self.any_reference = stored.reference if stored else None
        self.any_reference_id = stored.id if stored else None
        threads = options.backend_choice.threads
        try:
            self.backend = open_backend(bundle, options.backend_choice)
            if options.uses_proxy(bundle):
                self.backend = ProxiedBackend(self.backend, bundle, threads)
            has_parser = self.manifest.regions.parser is not None
            self._segmenter = RegionSegmenter(bundle.folder / PARSER_FILE, threads) if has_parser else None
        except ModelError as error:
            raise BundleError(f"{error} Copy the whole bundle, or export it again") from error
        band_width = self.any_reference.band_width if self.any_reference else self.manifest.audit.band_width
        self._blank = self._run_blank()
        names, rule, step = self.manifest.classes.names, self.manifest.rule, self.manifest.logit_step
        self.classifier = Classifier(names, rule, band_width, self._blank.logits, self._backgrounds(), step)

    @property
    def identity(self) -> ModelIdentity:
        return ModelIdentity(self.name, self.version, self.default_search.search_id)

    @property
    def has_early_layers(self) -> bool:
        return self._blank.early_layers is not None

    @property
    def has_embedding(self) -> bool:
        return self._blank.embedding is not None

    def with_search(self, bundle: Bundle, options: ModelOptions) -> "LoadedModel":
        """This model on the same backend, with other backgrounds or search options."""
        other = copy.copy(self)
        other.bundle, other.manifest, other.options = bundle, bundle.manifest, options
        other.default_search = other._search_for()
        other.classifier = replace(self.classifier, backgrounds=other._backgrounds())
        return other

    def warm_up(self) -> None:
        """Runs every batch size and the parser once, so that no request waits for their set-up."""
        self.backend.warm_up()
        self.prepare(AuditRequest(np.zeros((8, 8, 3), np.uint8)))

    def audit(self, request: AuditRequest) -> Audit:
        return self.prepare(request).audit()

    def prepare(self, request: AuditRequest) -> PreparedImage:
        return self.decode(self.open(request))

    def open(self, request: AuditRequest) -> OpenedRequest:
        asked, image, mask = (request.search, request.budget, request.baseline), request.image, None
        search = self.default_search if asked == (None, None, None) else self._search_for(*asked)
        opened = image.for_model(self.manifest.preprocessing) if isinstance(image, InputTensor) else open_image(image)
        if request.region_mask is not None:
            names = request.region_names or self.manifest.regions.names
            mask = open_region_mask(request.region_mask, names, upright=request.region_mask_upright)
        return OpenedRequest(request, opened, mask, search, self.label_index(request.target))

    def decode(self, opened: OpenedRequest) -> PreparedImage:
        preprocessing, scheme = self.manifest.preprocessing, self.manifest.regions
        if isinstance(opened.image, OpenedImage):
            decoded = decode_for(opened.image, preprocessing, scheme.parser)
            tensor, frame = decoded.tensor(preprocessing), decoded.frame(preprocessing)
        else:
            tensor, size = opened.image, preprocessing.size[::-1]
            decoded, frame = DecodedImage(to_picture(tensor, preprocessing), 1, size), Frame(size, size, (0, 0), size)
        if opened.mask:
            regions = opened.mask.to_regions(frame, decoded.orientation)
        elif self._segmenter and scheme.parser:
            labels = self._segmenter.label(decoded.tensor(scheme.parser))
            regions = name_regions(frame.sample(labels), scheme.names, RegionSource.PARSER)
        else:
            regions = grid_regions(preprocessing.size)
        maskable, geometry = make_maskable(tensor, opened.search.baseline), frame.geometry(decoded.orientation)
        request = opened.request
        options = request.top_k, request.request_id, opened.target_label, request.return_evidence
        return PreparedImage(self, maskable, regions, geometry, middle_of(decoded.picture), opened.search, *options)

    def label_index(self, target: str | None) -> int | None:
        """The label that a request's `target` names."""
        if not target:
            return None
        if not self.manifest.multi_label:
            raise InvalidInputError(
                f"a target is for a multi-label model, and {self.name} gives one class, which is the one explained; "
                "leave it out, or export the model with --multi-label"
            )
        return class_index(target, self.manifest.labels)

    def _backgrounds(self) -> Backgrounds | None:
        if (stored := self.bundle.backgrounds) is None:
            return None
        preprocessing = self.manifest.preprocessing
        return Backgrounds(stored.pictures, partial(normalise, preprocessing=preprocessing), preprocessing.level_steps)

    def _search_for(
        self, search: str | None = None, budget: int | None = None, baseline: str | None = None
    ) -> SearchSettings:
        settings = self.options.search_settings(self.bundle, search, budget, baseline)
        return replace(settings, proxy_hash="") if omits_proxy_hash(settings.search_id, self.references) else settings

    def _run_blank(self) -> Outcome:
        """Also the first run of the model, which shows whether the manifest fits it."""
        manifest, model = self.manifest, "the remote model" if self.manifest.remote else MODEL_FILE
        mismatch = f"{self.bundle.folder / MANIFEST_FILE} does not match {model}"
        try:
            (blank,) = self.backend.run([(blank_pass(manifest.preprocessing)[0], Probe(embedding=True))])
        except ModelError as error:
            raise BundleError(f"{mismatch}: {error}. Undo the edit, or export again") from error
        if max(len(blank.logits), 1 if manifest.multi_label else 2) != len(manifest.labels):
            raise BundleError(f"{mismatch}: {len(manifest.labels)} labels for {len(blank.logits)} outputs")
        return blank
