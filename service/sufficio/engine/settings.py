"""What an operator may set on an engine. Each field is also a flag, and a `SUFFICIO_*` variable."""

from dataclasses import fields
from typing import Self

from pydantic import Field, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from sufficio.audit.settings import MAX_BUDGET, MAX_WIDTH, Baseline, Occlusion, SearchMethod, SearchMode
from sufficio.auditing.options import DEFAULT_MAX_BUDGET, ModelOptions
from sufficio.engine.kept_images import KeptImages
from sufficio.log.database import DEFAULT_LOG
from sufficio.monitor.sources.source_monitor import DEFAULT_HARM_THRESHOLD, DEFAULT_MAX_SOURCES
from sufficio.runtime.backends import GPU_MAX_BATCH, BackendName
from sufficio.runtime.cpus import available_cpus
from sufficio.runtime.onnx_backend import DEFAULT_MAX_BATCH

LOG_OFF = "off"


class EngineSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SUFFICIO_", env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    backend: BackendName = Field(BackendName.CPU, description="What runs the model. It never falls back.")
    workers: int = Field(1, ge=1, le=64, description="Processes that decode and run the models. Each holds them all.")
    threads: int = Field(
        default_factory=available_cpus,
        ge=1,
        description="Model threads of a worker. Default: its part of the CPU quota.",
    )
    max_batch: int | None = Field(None, ge=1, le=256, description="The most passes (runs of the model) in a batch.")
    decode_megapixels: int = Field(16, ge=1, description="The most megapixels being decoded at once.")
    reload_seconds: float = Field(2, ge=0, description="How often to look for changed bundles; 0 for only on SIGHUP.")

    search: SearchMethod | None = Field(None, description="The search's preset, unless a request has one.")
    width: int | None = Field(None, ge=1, le=MAX_WIDTH, description="Masks tried in a round of a search.")
    budget: int | None = Field(None, ge=0, description="The most passes for a search, unless a request says.")
    baseline: Baseline | None = Field(None, description="What replaces hidden pixels, unless a request says.")
    max_budget: int = Field(
        DEFAULT_MAX_BUDGET, ge=0, le=MAX_BUDGET, description="Any search's budget of passes is lowered to this."
    )
    search_mode: SearchMode | None = Field(None, description="Whether answers wait for their search.")
    sample_rate: float | None = Field(None, ge=0, le=1, description="The share of requests that get a search.")
    search_cpu: float | None = Field(
        None, ge=0, le=1, description="The share of the CPU quota to spend on searches, in place of a sample rate."
    )
    occlusion: Occlusion = Field(
        Occlusion.ALWAYS, description="When a black box gets an occlusion map: always, or only when it is searched."
    )

    max_queue: int = Field(128, ge=1, description="The most requests waiting for a prediction.")
    max_queue_megabytes: int = Field(
        256, ge=1, description="The most memory held by requests waiting for a prediction."
    )
    max_searches: int = Field(64, ge=1, description="The most searches waiting or running.")
    max_search_wait: float = Field(20, gt=0, description="Seconds that a search may wait before it is skipped.")
    repeat_window: int = Field(256, ge=0, description="Recent images that count once towards drift.")
    max_sources: int = Field(
        DEFAULT_MAX_SOURCES, ge=1, le=10_000, description="The most sources of a model that are watched one by one."
    )
    harm_threshold: float = Field(
        DEFAULT_HARM_THRESHOLD, gt=0, lt=1, description="The fall in estimated accuracy that counts as harm."
    )

    log: str = Field(DEFAULT_LOG, description=f"The audit log: a SQLite file, a postgresql:// URL, or {LOG_OFF}.")
    log_images: KeptImages = Field(KeptImages.NONE, description="What the log keeps of each image.")
    log_days: float = Field(30, gt=0, le=36_500, description="Days that the log keeps an audit.")
    log_max_audits: int = Field(1_000_000, ge=1, le=10**12, description="The most audits that the log keeps.")
    log_image_megabytes: int = Field(1024, ge=1, le=10**9, description="The log's room for whole pictures.")
    log_buffer_megabytes: float = Field(64, gt=0, description="Memory for rows that wait while the log is down.")

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        if self.budget is not None and self.budget > self.max_budget:
            raise ValueError(f"--budget {self.budget} is over the cap of {self.max_budget}; raise --max-budget too")
        return self

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        if self.search_cpu is not None and self.sample_rate is not None:
            raise ValueError(
                "--search-cpu and --sample-rate both say how many requests get a search; give only one, "
                "as a flag or as its SUFFICIO_ variable"
            )
        return self

    @model_validator(mode="after")
    def _divide_threads(self) -> Self:
        if "threads" not in self.model_fields_set:
            object.__setattr__(self, "threads", max(1, available_cpus() // self.workers))
        return self

    @property
    def kept_images(self) -> KeptImages:
        return KeptImages.NONE if self.log.lower() == LOG_OFF else self.log_images

    @property
    def model_options(self) -> ModelOptions:
        return ModelOptions(**{each.name: getattr(self, each.name) for each in fields(ModelOptions)})

    @property
    def search_slots(self) -> int:
        """The searches that a worker runs at once: enough to fill a batch, and on a GPU the next one too."""
        if self.backend.is_gpu:
            return max(1, 2 * (self.max_batch or GPU_MAX_BATCH) // self.model_options.search_width)
        return self.max_batch or DEFAULT_MAX_BATCH
