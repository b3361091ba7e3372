"""Takes a calibration's examples from a data set, audited here or on a server."""

import time
from collections.abc import Sequence
from dataclasses import replace

from sufficio.audit.multi_label import Truth
from sufficio.audit.observation import Observation
from sufficio.audit.results import MpsStatus
from sufficio.audit.settings import SearchMode
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.request import AuditRequest
from sufficio.bundle.reading import Bundle
from sufficio.calibration.examples import Example
from sufficio.calibration.outline_control import outline_decides
from sufficio.calibration.survey import Survey
from sufficio.errors import InvalidInputError, ModelError, SetupError, SufficioError, UnavailableError
from sufficio.inputs.datasets import Row
from sufficio.log.entries import pack_mask
from sufficio.offline.cache import CacheRecord, MeasurementCache, key_of
from sufficio.offline.runs import SkippedImages, in_order, request_for, requests_at_once
from sufficio.offline.server_auditor import ServerAuditor
from sufficio.progress import say, track

_PAUSES_AFTER_SHEDDING = (1, 2, 4, 8, 15, 30, 60, 60)


class _Observed(CacheRecord):
    seen: Observation
    rival: int | None = None
    outline_decides: bool | None = None
    mask: bytes | None = None


def audited_examples(
    auditor: LoadedModel | ServerAuditor,
    bundle: Bundle,
    rows: Sequence[Row],
    labels: Sequence[Truth | None],
    cache: MeasurementCache,
    survey: Survey | None = None,
) -> tuple[list[Example], SkippedImages]:
    """Gives an example for each distinct image that can be audited. What the cache holds is not audited again.

    The outline control needs a `survey`, and a model in this process.
    """
    names, reused = bundle.manifest.regions.names, cache.reused
    options = AuditRequest(
        b"",
        region_names=names,
        mode=SearchMode.INLINE,
        sample_rate=1,
        unmonitored=True,
        return_logits=True,
        return_mask=True,
    )
    # Audits from another backend are not resumed, since its rounding differs.
    backend = auditor.options.backend_choice.name if isinstance(auditor, LoadedModel) else "server"
    settings = key_of("calibration", backend, auditor.identity, bundle.manifest.regions)

    def observe(row: Row) -> tuple[bytes, _Observed] | SufficioError:
        try:
            request = request_for(row, options)
            key = key_of(settings, image_key := key_of(request.image), request.region_mask)
            return image_key, cache.fill(key, _Observed, lambda: _observe(auditor, request, survey))
        except (InvalidInputError, ModelError) as error:
            return error
        except UnavailableError as error:
            raise UnavailableError(f"{error}. The audits so far are kept; run this again to resume") from error

    found: dict[bytes, Example] = {}
    skipped, outcomes = SkippedImages(), in_order(observe, rows, requests_at_once(auditor))
    for outcome, row, label in zip(track(outcomes, "Calibrating", len(rows)), rows, labels, strict=True):
        if isinstance(outcome, SufficioError):
            skipped.add(row.file, outcome)
        elif outcome[0] not in found or found[outcome[0]].label is None:
            key, kept = outcome
            found[key] = Example(
                kept.seen, label, kept.rival, kept.outline_decides, row.source, None, row.file, key, kept.mask
            )
    if cache.reused > reused:
        say(f"Resumed: {cache.reused - reused:,} audits came from an earlier run.")
    if repeats := len(rows) - skipped.count - len(found):
        say(f"{repeats:,} rows repeat an image, which counts once.")
    if skipped.count > len(rows) / 2:
        raise InvalidInputError(
            f"{skipped.count:,} of {len(rows):,} images cannot be audited, so no reference was written. "
            f"The first is {skipped.first[0]}"
        )
    if skipped.count:
        skipped.say()
        say(f"{skipped.count:,} of {len(rows):,} images could not be audited.")
    return list(found.values()), skipped


def _observe(auditor: LoadedModel | ServerAuditor, request: AuditRequest, survey: Survey | None) -> _Observed:
    for pause in (0, *_PAUSES_AFTER_SHEDDING):
        time.sleep(pause)
        audit = auditor.audit(replace(request, region_mask=None))
        if audit.mps.status not in (MpsStatus.SHED, MpsStatus.PENDING):
            break
    else:
        raise UnavailableError("the server is too busy to search")
    if audit.model != (expected := auditor.identity):
        raise SetupError(
            f"the server answered with version {audit.model.version} and search {audit.model.search_id}, not "
            f"{expected.version} and {expected.search_id}; calibrate once every replica has this bundle and one search"
        )
    seen, control = Observation.of(audit), None
    if survey and isinstance(auditor, LoadedModel):
        control = outline_decides(auditor.prepare(replace(request, region_mask=None)), audit, survey)
    if request.region_mask is not None:
        # Live requests may come with masks or without, so the reference needs both profiles.
        masked = Observation.of(auditor.audit(replace(request, budget=0)))
        seen = replace(seen, profiles={**seen.profiles, **masked.profiles})
    rival, mask = audit.mps.rival.index if audit.mps.rival else None, audit.mps.mask
    return _Observed(seen=seen, rival=rival, outline_decides=control, mask=None if mask is None else pack_mask(mask))
