from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SearchMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SEARCH_MODE_UNSPECIFIED: _ClassVar[SearchMode]
    SEARCH_MODE_INLINE: _ClassVar[SearchMode]
    SEARCH_MODE_BACKGROUND: _ClassVar[SearchMode]

class Baseline(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    BASELINE_UNSPECIFIED: _ClassVar[Baseline]
    BASELINE_ZERO: _ClassVar[Baseline]
    BASELINE_MEAN: _ClassVar[Baseline]
    BASELINE_BLUR: _ClassVar[Baseline]
    BASELINE_NOISE: _ClassVar[Baseline]
    BASELINE_RIVAL: _ClassVar[Baseline]

class SearchMethod(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SEARCH_METHOD_UNSPECIFIED: _ClassVar[SearchMethod]
    SEARCH_METHOD_DEFAULT: _ClassVar[SearchMethod]
    SEARCH_METHOD_REFERENCE: _ClassVar[SearchMethod]
    SEARCH_METHOD_FAST: _ClassVar[SearchMethod]
    SEARCH_METHOD_THOROUGH: _ClassVar[SearchMethod]

class AreaFlag(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    AREA_FLAG_UNSPECIFIED: _ClassVar[AreaFlag]
    AREA_FLAG_TYPICAL: _ClassVar[AreaFlag]
    AREA_FLAG_SMALL: _ClassVar[AreaFlag]
    AREA_FLAG_LARGE: _ClassVar[AreaFlag]

class MpsStatus(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    MPS_STATUS_UNSPECIFIED: _ClassVar[MpsStatus]
    MPS_STATUS_FOUND: _ClassVar[MpsStatus]
    MPS_STATUS_BASELINE_SUFFICES: _ClassVar[MpsStatus]
    MPS_STATUS_WHOLE_IMAGE_NEEDED: _ClassVar[MpsStatus]
    MPS_STATUS_NOT_REQUESTED: _ClassVar[MpsStatus]
    MPS_STATUS_PENDING: _ClassVar[MpsStatus]
    MPS_STATUS_SHED: _ClassVar[MpsStatus]

class AttributionMethod(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ATTRIBUTION_METHOD_UNSPECIFIED: _ClassVar[AttributionMethod]
    ATTRIBUTION_METHOD_GRAD_CAM: _ClassVar[AttributionMethod]
    ATTRIBUTION_METHOD_OCCLUSION: _ClassVar[AttributionMethod]

class RegionSource(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REGION_SOURCE_UNSPECIFIED: _ClassVar[RegionSource]
    REGION_SOURCE_GRID: _ClassVar[RegionSource]
    REGION_SOURCE_MASK: _ClassVar[RegionSource]
    REGION_SOURCE_PARSER: _ClassVar[RegionSource]
SEARCH_MODE_UNSPECIFIED: SearchMode
SEARCH_MODE_INLINE: SearchMode
SEARCH_MODE_BACKGROUND: SearchMode
BASELINE_UNSPECIFIED: Baseline
BASELINE_ZERO: Baseline
BASELINE_MEAN: Baseline
BASELINE_BLUR: Baseline
BASELINE_NOISE: Baseline
BASELINE_RIVAL: Baseline
SEARCH_METHOD_UNSPECIFIED: SearchMethod
SEARCH_METHOD_DEFAULT: SearchMethod
SEARCH_METHOD_REFERENCE: SearchMethod
SEARCH_METHOD_FAST: SearchMethod
SEARCH_METHOD_THOROUGH: SearchMethod
AREA_FLAG_UNSPECIFIED: AreaFlag
AREA_FLAG_TYPICAL: AreaFlag
AREA_FLAG_SMALL: AreaFlag
AREA_FLAG_LARGE: AreaFlag
MPS_STATUS_UNSPECIFIED: MpsStatus
MPS_STATUS_FOUND: MpsStatus
MPS_STATUS_BASELINE_SUFFICES: MpsStatus
MPS_STATUS_WHOLE_IMAGE_NEEDED: MpsStatus
MPS_STATUS_NOT_REQUESTED: MpsStatus
MPS_STATUS_PENDING: MpsStatus
MPS_STATUS_SHED: MpsStatus
ATTRIBUTION_METHOD_UNSPECIFIED: AttributionMethod
ATTRIBUTION_METHOD_GRAD_CAM: AttributionMethod
ATTRIBUTION_METHOD_OCCLUSION: AttributionMethod
REGION_SOURCE_UNSPECIFIED: RegionSource
REGION_SOURCE_GRID: RegionSource
REGION_SOURCE_MASK: RegionSource
REGION_SOURCE_PARSER: RegionSource

class AuditRequest(_message.Message):
    __slots__ = ("model", "image", "pixels", "request_id", "top_k", "search", "region_mask", "return_mask", "return_heat_map", "source", "return_logits", "unmonitored", "target", "return_evidence")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    PIXELS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    REGION_MASK_FIELD_NUMBER: _ClassVar[int]
    RETURN_MASK_FIELD_NUMBER: _ClassVar[int]
    RETURN_HEAT_MAP_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    RETURN_LOGITS_FIELD_NUMBER: _ClassVar[int]
    UNMONITORED_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    RETURN_EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    model: str
    image: bytes
    pixels: RawImage
    request_id: str
    top_k: int
    search: SearchOptions
    region_mask: RegionMask
    return_mask: bool
    return_heat_map: bool
    source: str
    return_logits: bool
    unmonitored: bool
    target: str
    return_evidence: bool
    def __init__(self, model: _Optional[str] = ..., image: _Optional[bytes] = ..., pixels: _Optional[_Union[RawImage, _Mapping]] = ..., request_id: _Optional[str] = ..., top_k: _Optional[int] = ..., search: _Optional[_Union[SearchOptions, _Mapping]] = ..., region_mask: _Optional[_Union[RegionMask, _Mapping]] = ..., return_mask: _Optional[bool] = ..., return_heat_map: _Optional[bool] = ..., source: _Optional[str] = ..., return_logits: _Optional[bool] = ..., unmonitored: _Optional[bool] = ..., target: _Optional[str] = ..., return_evidence: _Optional[bool] = ...) -> None: ...

class RawImage(_message.Message):
    __slots__ = ("width", "height", "channels", "data")
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    width: int
    height: int
    channels: int
    data: bytes
    def __init__(self, width: _Optional[int] = ..., height: _Optional[int] = ..., channels: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class SearchOptions(_message.Message):
    __slots__ = ("budget", "baseline", "method", "mode", "sample_rate")
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_RATE_FIELD_NUMBER: _ClassVar[int]
    budget: int
    baseline: Baseline
    method: SearchMethod
    mode: SearchMode
    sample_rate: float
    def __init__(self, budget: _Optional[int] = ..., baseline: _Optional[_Union[Baseline, str]] = ..., method: _Optional[_Union[SearchMethod, str]] = ..., mode: _Optional[_Union[SearchMode, str]] = ..., sample_rate: _Optional[float] = ...) -> None: ...

class RegionMask(_message.Message):
    __slots__ = ("image", "pixels", "names", "upright")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    PIXELS_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    UPRIGHT_FIELD_NUMBER: _ClassVar[int]
    image: bytes
    pixels: RawImage
    names: _containers.RepeatedScalarFieldContainer[str]
    upright: bool
    def __init__(self, image: _Optional[bytes] = ..., pixels: _Optional[_Union[RawImage, _Mapping]] = ..., names: _Optional[_Iterable[str]] = ..., upright: _Optional[bool] = ...) -> None: ...

class AuditResponse(_message.Message):
    __slots__ = ("request_id", "model", "prediction", "top_classes", "mps", "attribution", "regions", "region_source", "band", "geometry", "error_risk", "logits", "multi_label")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PREDICTION_FIELD_NUMBER: _ClassVar[int]
    TOP_CLASSES_FIELD_NUMBER: _ClassVar[int]
    MPS_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTION_FIELD_NUMBER: _ClassVar[int]
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    REGION_SOURCE_FIELD_NUMBER: _ClassVar[int]
    BAND_FIELD_NUMBER: _ClassVar[int]
    GEOMETRY_FIELD_NUMBER: _ClassVar[int]
    ERROR_RISK_FIELD_NUMBER: _ClassVar[int]
    LOGITS_FIELD_NUMBER: _ClassVar[int]
    MULTI_LABEL_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    model: ModelIdentity
    prediction: Prediction
    top_classes: _containers.RepeatedCompositeFieldContainer[Prediction]
    mps: Mps
    attribution: Attribution
    regions: _containers.RepeatedCompositeFieldContainer[Region]
    region_source: RegionSource
    band: Band
    geometry: Geometry
    error_risk: float
    logits: _containers.RepeatedScalarFieldContainer[float]
    multi_label: MultiLabel
    def __init__(self, request_id: _Optional[str] = ..., model: _Optional[_Union[ModelIdentity, _Mapping]] = ..., prediction: _Optional[_Union[Prediction, _Mapping]] = ..., top_classes: _Optional[_Iterable[_Union[Prediction, _Mapping]]] = ..., mps: _Optional[_Union[Mps, _Mapping]] = ..., attribution: _Optional[_Union[Attribution, _Mapping]] = ..., regions: _Optional[_Iterable[_Union[Region, _Mapping]]] = ..., region_source: _Optional[_Union[RegionSource, str]] = ..., band: _Optional[_Union[Band, _Mapping]] = ..., geometry: _Optional[_Union[Geometry, _Mapping]] = ..., error_risk: _Optional[float] = ..., logits: _Optional[_Iterable[float]] = ..., multi_label: _Optional[_Union[MultiLabel, _Mapping]] = ...) -> None: ...

class MultiLabel(_message.Message):
    __slots__ = ("on", "labels", "explained")
    ON_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    EXPLAINED_FIELD_NUMBER: _ClassVar[int]
    on: _containers.RepeatedScalarFieldContainer[str]
    labels: _containers.RepeatedCompositeFieldContainer[LabelDecision]
    explained: Prediction
    def __init__(self, on: _Optional[_Iterable[str]] = ..., labels: _Optional[_Iterable[_Union[LabelDecision, _Mapping]]] = ..., explained: _Optional[_Union[Prediction, _Mapping]] = ...) -> None: ...

class LabelDecision(_message.Message):
    __slots__ = ("index", "label", "probability", "threshold", "on", "margin", "flagged")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    ON_FIELD_NUMBER: _ClassVar[int]
    MARGIN_FIELD_NUMBER: _ClassVar[int]
    FLAGGED_FIELD_NUMBER: _ClassVar[int]
    index: int
    label: str
    probability: float
    threshold: float
    on: bool
    margin: float
    flagged: bool
    def __init__(self, index: _Optional[int] = ..., label: _Optional[str] = ..., probability: _Optional[float] = ..., threshold: _Optional[float] = ..., on: _Optional[bool] = ..., margin: _Optional[float] = ..., flagged: _Optional[bool] = ...) -> None: ...

class ModelIdentity(_message.Message):
    __slots__ = ("name", "version", "search_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SEARCH_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    search_id: str
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ..., search_id: _Optional[str] = ...) -> None: ...

class Prediction(_message.Message):
    __slots__ = ("index", "label", "probability")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    index: int
    label: str
    probability: float
    def __init__(self, index: _Optional[int] = ..., label: _Optional[str] = ..., probability: _Optional[float] = ...) -> None: ...

class Mps(_message.Message):
    __slots__ = ("status", "area", "coarse_area", "passes", "budget", "margin", "baseline", "mask", "percentile", "flag", "rival", "evidence", "evidence_background")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    AREA_FIELD_NUMBER: _ClassVar[int]
    COARSE_AREA_FIELD_NUMBER: _ClassVar[int]
    PASSES_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    MARGIN_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    PERCENTILE_FIELD_NUMBER: _ClassVar[int]
    FLAG_FIELD_NUMBER: _ClassVar[int]
    RIVAL_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    status: MpsStatus
    area: float
    coarse_area: float
    passes: int
    budget: int
    margin: float
    baseline: Baseline
    mask: Mask
    percentile: float
    flag: AreaFlag
    rival: Rival
    evidence: RawImage
    evidence_background: RawImage
    def __init__(self, status: _Optional[_Union[MpsStatus, str]] = ..., area: _Optional[float] = ..., coarse_area: _Optional[float] = ..., passes: _Optional[int] = ..., budget: _Optional[int] = ..., margin: _Optional[float] = ..., baseline: _Optional[_Union[Baseline, str]] = ..., mask: _Optional[_Union[Mask, _Mapping]] = ..., percentile: _Optional[float] = ..., flag: _Optional[_Union[AreaFlag, str]] = ..., rival: _Optional[_Union[Rival, _Mapping]] = ..., evidence: _Optional[_Union[RawImage, _Mapping]] = ..., evidence_background: _Optional[_Union[RawImage, _Mapping]] = ...) -> None: ...

class Rival(_message.Message):
    __slots__ = ("index", "label", "background")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    index: int
    label: str
    background: str
    def __init__(self, index: _Optional[int] = ..., label: _Optional[str] = ..., background: _Optional[str] = ...) -> None: ...

class Mask(_message.Message):
    __slots__ = ("width", "height", "runs")
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    width: int
    height: int
    runs: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, width: _Optional[int] = ..., height: _Optional[int] = ..., runs: _Optional[_Iterable[int]] = ...) -> None: ...

class Attribution(_message.Message):
    __slots__ = ("method", "flat", "passes", "heat_map")
    METHOD_FIELD_NUMBER: _ClassVar[int]
    FLAT_FIELD_NUMBER: _ClassVar[int]
    PASSES_FIELD_NUMBER: _ClassVar[int]
    HEAT_MAP_FIELD_NUMBER: _ClassVar[int]
    method: AttributionMethod
    flat: bool
    passes: int
    heat_map: RawImage
    def __init__(self, method: _Optional[_Union[AttributionMethod, str]] = ..., flat: _Optional[bool] = ..., passes: _Optional[int] = ..., heat_map: _Optional[_Union[RawImage, _Mapping]] = ...) -> None: ...

class Region(_message.Message):
    __slots__ = ("name", "ior", "mps_share", "area")
    NAME_FIELD_NUMBER: _ClassVar[int]
    IOR_FIELD_NUMBER: _ClassVar[int]
    MPS_SHARE_FIELD_NUMBER: _ClassVar[int]
    AREA_FIELD_NUMBER: _ClassVar[int]
    name: str
    ior: float
    mps_share: float
    area: float
    def __init__(self, name: _Optional[str] = ..., ior: _Optional[float] = ..., mps_share: _Optional[float] = ..., area: _Optional[float] = ...) -> None: ...

class Band(_message.Message):
    __slots__ = ("margin", "flagged", "width")
    MARGIN_FIELD_NUMBER: _ClassVar[int]
    FLAGGED_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    margin: float
    flagged: bool
    width: float
    def __init__(self, margin: _Optional[float] = ..., flagged: _Optional[bool] = ..., width: _Optional[float] = ...) -> None: ...

class Geometry(_message.Message):
    __slots__ = ("image_width", "image_height", "orientation", "crop_left", "crop_top", "crop_width", "crop_height", "input_width", "input_height")
    IMAGE_WIDTH_FIELD_NUMBER: _ClassVar[int]
    IMAGE_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    ORIENTATION_FIELD_NUMBER: _ClassVar[int]
    CROP_LEFT_FIELD_NUMBER: _ClassVar[int]
    CROP_TOP_FIELD_NUMBER: _ClassVar[int]
    CROP_WIDTH_FIELD_NUMBER: _ClassVar[int]
    CROP_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    INPUT_WIDTH_FIELD_NUMBER: _ClassVar[int]
    INPUT_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    image_width: int
    image_height: int
    orientation: int
    crop_left: float
    crop_top: float
    crop_width: float
    crop_height: float
    input_width: int
    input_height: int
    def __init__(self, image_width: _Optional[int] = ..., image_height: _Optional[int] = ..., orientation: _Optional[int] = ..., crop_left: _Optional[float] = ..., crop_top: _Optional[float] = ..., crop_width: _Optional[float] = ..., crop_height: _Optional[float] = ..., input_width: _Optional[int] = ..., input_height: _Optional[int] = ...) -> None: ...

class AuditStreamRequest(_message.Message):
    __slots__ = ("request",)
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    request: AuditRequest
    def __init__(self, request: _Optional[_Union[AuditRequest, _Mapping]] = ...) -> None: ...

class AuditStreamResponse(_message.Message):
    __slots__ = ("response", "error")
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    response: AuditResponse
    error: AuditError
    def __init__(self, response: _Optional[_Union[AuditResponse, _Mapping]] = ..., error: _Optional[_Union[AuditError, _Mapping]] = ...) -> None: ...

class AuditError(_message.Message):
    __slots__ = ("request_id", "code", "message")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    code: int
    message: str
    def __init__(self, request_id: _Optional[str] = ..., code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[ModelInfo]
    def __init__(self, models: _Optional[_Iterable[_Union[ModelInfo, _Mapping]]] = ...) -> None: ...

class ModelInfo(_message.Message):
    __slots__ = ("name", "version", "search_id", "labels", "input_width", "input_height", "attribution_method", "region_names", "default_search", "max_budget", "reference_images", "search_width", "has_proxy", "multi_label")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SEARCH_ID_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    INPUT_WIDTH_FIELD_NUMBER: _ClassVar[int]
    INPUT_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTION_METHOD_FIELD_NUMBER: _ClassVar[int]
    REGION_NAMES_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_SEARCH_FIELD_NUMBER: _ClassVar[int]
    MAX_BUDGET_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_IMAGES_FIELD_NUMBER: _ClassVar[int]
    SEARCH_WIDTH_FIELD_NUMBER: _ClassVar[int]
    HAS_PROXY_FIELD_NUMBER: _ClassVar[int]
    MULTI_LABEL_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    search_id: str
    labels: _containers.RepeatedScalarFieldContainer[str]
    input_width: int
    input_height: int
    attribution_method: AttributionMethod
    region_names: _containers.RepeatedScalarFieldContainer[str]
    default_search: SearchOptions
    max_budget: int
    reference_images: int
    search_width: int
    has_proxy: bool
    multi_label: bool
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ..., search_id: _Optional[str] = ..., labels: _Optional[_Iterable[str]] = ..., input_width: _Optional[int] = ..., input_height: _Optional[int] = ..., attribution_method: _Optional[_Union[AttributionMethod, str]] = ..., region_names: _Optional[_Iterable[str]] = ..., default_search: _Optional[_Union[SearchOptions, _Mapping]] = ..., max_budget: _Optional[int] = ..., reference_images: _Optional[int] = ..., search_width: _Optional[int] = ..., has_proxy: _Optional[bool] = ..., multi_label: _Optional[bool] = ...) -> None: ...

class FeedbackRequest(_message.Message):
    __slots__ = ("request_id", "label", "model", "random")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    RANDOM_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    label: str
    model: str
    random: bool
    def __init__(self, request_id: _Optional[str] = ..., label: _Optional[str] = ..., model: _Optional[str] = ..., random: _Optional[bool] = ...) -> None: ...

class FeedbackResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetSettingsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetSettingsResponse(_message.Message):
    __slots__ = ("sufficio_version", "settings")
    class SettingsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SUFFICIO_VERSION_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    sufficio_version: str
    settings: _containers.ScalarMap[str, str]
    def __init__(self, sufficio_version: _Optional[str] = ..., settings: _Optional[_Mapping[str, str]] = ...) -> None: ...
