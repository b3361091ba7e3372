"""What the routes under `/v1` take. These classes check requests, and describe them in the OpenAPI document."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sufficio.audit.settings import Baseline, SearchMethod, SearchMode
from sufficio.auditing.request import DEFAULT_TOP_K
from sufficio.errors import InvalidInputError

_MOST_UINT32 = 2**32 - 1


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
        name = str(first["loc"][0] if first["loc"] else "")[:100]
        if name not in cls.model_fields:
            raise InvalidInputError(f"there is no option {name!r}; the options are {', '.join(cls.model_fields)}")
        raise InvalidInputError(f"{name}: {first['msg'][:1].lower()}{first['msg'][1:]}")


class AuditQuery(_Message):
    model: str = Field("", description="The model's name. May be left out when the server has one model.")
    source: str = Field("", description="Where the image came from, such as a camera. Each is watched by itself.")
    request_id: str = Field("", description="Your name for this request, for feedback. Default: a new one.")
    top_k: int = Field(DEFAULT_TOP_K, ge=0, le=_MOST_UINT32, description="How many classes `top_classes` lists.")
    budget: int | None = Field(None, ge=0, le=_MOST_UINT32, description="The most passes for the search; 0 skips it.")
    baseline: Baseline | None = Field(None, description="What replaces the pixels outside a mask.")
    search: SearchMethod | None = Field(None, description="The search's preset.")
    mode: SearchMode | None = Field(None, description="Whether the answer waits for the search.")
    sample_rate: float | None = Field(None, ge=0, le=1, description="The chance that this request gets a search.")
    target: str | None = Field(None, description="For a multi-label model: the label to explain.")
    unmonitored: bool = Field(False, description="Keeps the request out of the drift statistics and the log.")
    region_names: list[str] = Field([], description="The names of `region_mask`'s regions: once for each, by index.")
    region_mask_upright: bool = Field(False, description="Whether `region_mask` was drawn on the upright picture.")
    return_mask: bool = Field(False, description="Fills `mps.mask`.")
    return_heat_map: bool = Field(False, description="Fills `attribution.heat_map`.")
    return_logits: bool = Field(False, description="Fills `logits`.")
    return_evidence: bool = Field(False, description="Fills `mps.evidence` and `mps.evidence_background`.")
    timeout: float | None = Field(
        None, gt=0, description="Seconds that you will wait. Before they are up, the answer leaves without its MPS."
    )


class Feedback(_Message):
    request_id: str = Field(description="As in the audit's answer.")
    label: str | int | list[str | int] = Field(
        description="The true class's name or index. For a multi-label model, a list of the labels that are on."
    )
    model: str = Field("", description="The model that was asked. Default: each served model with such a class.")
    random: bool = Field(False, description="Whether the request was drawn at random from its source's traffic.")

    @property
    def label_text(self) -> str:
        return (";".join(sorted(map(str, self.label))) or "none") if isinstance(self.label, list) else str(self.label)
