"""The pictures of logged audits: what the model saw, and the part of it that was enough."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from sufficio.errors import InvalidInputError
from sufficio.inputs.framing import Geometry
from sufficio.inputs.hashes import ImageKind, ImageName
from sufficio.inputs.tensors import upright
from sufficio.inputs.views import evidence_crop, model_view, spotlight
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.images import LoggedImages

_VIEW_PIXELS = 256


@dataclass(frozen=True)
class PicturedAudit:
    audit: LoggedAudit
    picture: Image.Image | None

    @property
    def passed(self) -> Image.Image | None:
        """The picture that the model passed, with the MPS outlined, or a crop of it, if the log keeps images."""
        return _opened(self.audit.evidence)


class AuditPictures:
    """Each method gives None for a picture that is not at hand. The `audits` are looked for among `own_copies`."""

    def __init__(
        self, database: LogDatabase, audits: Iterable[LoggedAudit] = (), own_copies: Path | None = None
    ) -> None:
        names = [ImageName(ImageKind(audit.image_kind), audit.image_hash) for audit in audits]
        self._images = LoggedImages(database, names, own_copies)

    def whole(self, audit: LoggedAudit) -> Image.Image | None:
        try:
            data = self._images.read(audit.image_hash)
            return upright(data) if data else None
        except InvalidInputError:
            return None

    def view(self, audit: LoggedAudit, long_side: int = _VIEW_PIXELS) -> Image.Image | None:
        """The part of the picture that the model saw."""
        picture = self.whole(audit)
        return picture and model_view(picture, Geometry(**audit.geometry), long_side)

    def overlay(self, audit: LoggedAudit, long_side: int = _VIEW_PIXELS) -> Image.Image | None:
        """The view, with its MPS outlined if it has one."""
        view, mask = self.view(audit, long_side), audit.unpack_mask()
        return (
            spotlight(view, Image.fromarray(mask), brightness=0.6) if view and mask is not None and mask.any() else view
        )

    def crop(self, audit: LoggedAudit) -> Image.Image | None:
        """A square around the MPS."""
        if audit.crop or (mask := audit.unpack_mask()) is None:
            return _opened(audit.crop)
        view = self.view(audit)
        return view and evidence_crop(view, mask, audit.peak)

    def evidence(self, audit: LoggedAudit, long_side: int = _VIEW_PIXELS) -> PicturedAudit:
        """The overlay or, failing that, the crop."""
        return PicturedAudit(audit, self.overlay(audit, long_side) or _opened(audit.crop))


def _opened(jpeg: bytes | None) -> Image.Image | None:
    return Image.open(io.BytesIO(jpeg), formats=["JPEG"]) if jpeg else None
