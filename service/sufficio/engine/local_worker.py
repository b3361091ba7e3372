"""The worker that decodes, predicts and searches in the process that it is in."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from sufficio.audit.input_features import InputFeatures
from sufficio.audit.observation import Observation
from sufficio.audit.probes import Steps
from sufficio.audit.procedure import PartialAudit
from sufficio.auditing.model import LoadedModel, OpenedRequest, PreparedImage
from sufficio.auditing.request import Audit, AuditRequest
from sufficio.engine.decoding_pool import SMALL_PIXELS, DecodingPools
from sufficio.engine.kept_images import KeptImages, evidence_pictures, keeps_model_input
from sufficio.engine.worker import Conclusion, PredictedImage, Result
from sufficio.inputs.hashes import ImageName, SentImage
from sufficio.runtime.batcher import Batcher, CpuCost, MeteredBackend, Urgency


@dataclass(frozen=True)
class LocalJob:
    predicted: PredictedImage
    _prepared: PreparedImage
    _begun: PartialAudit
    _batcher: Batcher
    _kept: KeptImages

    def expect_search(self) -> Callable[..., None]:
        return lambda *_: None

    async def search(
        self,
        metered: MeteredBackend,
        urgency: Urgency,
        advance: Callable[[], None] | None = None,
        *,
        with_input: bool = False,
    ) -> Conclusion:
        prepared, cost = self._prepared, CpuCost()
        evidence = await self._batcher.run(metered, prepared.maskable, self._begun.search(), urgency, advance, cost)
        with cost.on_this_thread():
            audit = prepared.conclude(evidence)
            seen, peak = Observation.of(audit), _peak_of(audit)
            crop, passed = evidence_pictures(self._kept, prepared, audit.mps, peak)
        return Conclusion(
            audit, seen, peak, crop, passed, prepared.maskable.image if with_input else None, cost.seconds
        )

    async def run(self, metered: MeteredBackend, steps: Steps[Result], urgency: Urgency, cost: CpuCost) -> Result:
        return await self._batcher.run(metered, self._prepared.maskable, steps, urgency, cost=cost)


class LocalWorker:
    """`kept` is what the log keeps of each image, and `NONE` if there is no log."""

    def __init__(self, batcher: Batcher, decoding: DecodingPools, kept: KeptImages) -> None:
        self._batcher, self._decoding, self._kept = batcher, decoding, kept

    async def predict(
        self, model: LoadedModel, metered: MeteredBackend, request: AuditRequest, urgency: Urgency
    ) -> LocalJob:
        decoding = self._decoding.candidates if urgency is Urgency.CANDIDATE else self._decoding.live
        with self._batcher.decoding() if urgency is Urgency.PREDICTION else nullcontext():
            name, prepared = await decoding.run(partial(_open_and_decode_if_small, model, request))
        if isinstance(prepared, OpenedRequest):
            prepared = await decoding.run(partial(_decode, model, prepared), prepared.pixels)
        kept, decoded_at = KeptImages.NONE if request.unmonitored else self._kept, time.time_ns()
        with_input = keeps_model_input(kept, cast(SentImage, request.image), prepared.geometry)
        request.image, request.region_mask = b"", None
        begun = await self._batcher.run(metered, prepared.maskable, prepared.start(), urgency)
        audit = prepared.conclude(begun.evidence)
        unsearched = Conclusion(audit, Observation.of(audit), _peak_of(audit))
        if with_input:
            unsearched = replace(unsearched, model_input=prepared.maskable.image)
        inputs = InputFeatures.of(prepared.properties, begun.early_layers, audit.embedding)
        predicted = PredictedImage(unsearched, name, inputs, prepared.search, prepared.target_label, decoded_at)
        return LocalJob(predicted, prepared, begun, self._batcher, kept)


def _open_and_decode_if_small(
    model: LoadedModel, request: AuditRequest
) -> tuple[ImageName, OpenedRequest | PreparedImage]:
    """A small image takes one trip to a thread. A large one comes back undecoded, to wait for its share of memory."""
    opened, name = model.open(request), ImageName.of(cast(SentImage, request.image))
    return name, _decode(model, opened) if opened.pixels <= SMALL_PIXELS else opened


def _decode(model: LoadedModel, opened: OpenedRequest) -> PreparedImage:
    prepared = model.decode(opened)
    # Measured here, off the event loop.
    _ = prepared.properties
    return prepared


def _peak_of(audit: Audit) -> tuple[int, int]:
    row, column = divmod(int(audit.attribution.heat_map.argmax()), audit.geometry.input_width)
    return column, row
