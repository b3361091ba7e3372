"""A server's settings: the engine's, and those of its ports."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from pydantic import Field, SecretStr, ValidationError, model_validator

from sufficio.engine.settings import EngineSettings
from sufficio.errors import InvalidInputError, SetupError
from sufficio.log.database import without_password


class LogFormat(StrEnum):
    JSON = "json"
    TEXT = "text"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        host, _, port = text.rpartition(":")
        if not host or not port.isdecimal() or len(port) > 5 or int(port) > 65535:
            raise InvalidInputError(
                f"{text!r} is not HOST:PORT; use 127.0.0.1:PORT for this machine, or 0.0.0.0:PORT for any"
            )
        return cls(host, int(port))

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class ServerSettings(EngineSettings):
    grpc: str = Field("127.0.0.1:50051", description="HOST:PORT of the gRPC APIs.")
    http: str | None = Field(None, description="HOST:PORT of the REST APIs, such as POST /v1/audit.")
    metrics: str = Field("127.0.0.1:9464", description="HOST:PORT of the metrics that Prometheus scrapes.")
    health: str | None = Field(None, description="HOST:PORT for gRPC health checks alone, never with TLS.")
    shadow: str | None = Field(None, description="HOST:PORT that takes KServe's payload-logger events.")
    max_connection_age: float = Field(300, ge=1, le=10**6, description="Seconds until clients must reconnect.")
    max_upload_seconds: float = Field(30, gt=0, le=10**5, description="Seconds in which a request must arrive.")
    drain_seconds: float = Field(20, ge=0, le=10**5, description="Seconds that work may go on after SIGTERM.")

    tls_cert: Path | None = Field(None, description="The server's certificate chain, in PEM.")
    tls_key: Path | None = Field(None, description="The private key of --tls-cert, in PEM.")
    tls_client_ca: Path | None = Field(None, description="Demand client certificates from this PEM file's CAs.")
    token: SecretStr | None = Field(None, description="Demand this bearer token. Prefer the variable to the flag.")
    token_file: Path | None = Field(None, description="Demand one of this file's tokens, one on each line.")
    shadow_token: SecretStr | None = Field(None, description="The token of the --shadow port, which opens no other.")
    shadow_token_file: Path | None = Field(None, description="Tokens of the --shadow port, one on each line.")

    log_format: LogFormat = Field(LogFormat.JSON, description="The form of the messages on standard error.")
    log_level: LogLevel = Field(LogLevel.INFO, description="The least level to print. Debug shows each request.")
    otlp_endpoint: str | None = Field(None, description="Send traces to this OTLP/gRPC URL.")

    @model_validator(mode="after")
    def _check_ports(self) -> Self:
        for address in (self.grpc, self.http, self.metrics, self.health, self.shadow):
            if address is not None:
                Address.parse(address)
        if bool(self.tls_cert) != bool(self.tls_key) or (self.tls_client_ca and not self.tls_cert):
            raise ValueError("TLS needs both --tls-cert and --tls-key")
        return self

    @model_validator(mode="after")
    def _check_tokens(self) -> Self:
        for flag, token in (("--token", self.token), ("--shadow-token", self.shadow_token)):
            if token is not None and not token.get_secret_value().strip():
                raise ValueError(f"{flag} is empty; give one, or leave it out")
        pairs = (self.token, self.shadow_token), (self.token_file, self.shadow_token_file)
        if any(general and general == shadow for general, shadow in pairs):
            raise ValueError("KServe prints its logger's token, so the shadow port's must differ from the others")
        if self.shadow and self.tls_client_ca and not (self.has_token or self.has_shadow_token):
            raise ValueError(
                "KServe's logger has no client certificate, so --shadow with mutual TLS needs a token too; "
                "set --shadow-token"
            )
        return self

    @property
    def has_token(self) -> bool:
        return bool(self.token or self.token_file)

    @property
    def has_shadow_token(self) -> bool:
        return bool(self.shadow_token or self.shadow_token_file)

    @classmethod
    def of(cls, **flags: Any) -> Self:
        """Builds the settings from flags. What is not given comes from the environment."""
        try:
            return cls(**flags)
        except ValidationError as error:
            first = error.errors()[0]
            where = "".join(f"{flag_of(str(name))} ({variable_of(str(name))}): " for name in first["loc"][:1])
            # Not chained, since pydantic's own text quotes the values.
            raise InvalidInputError(where + first["msg"].removeprefix("Value error, ")) from None

    def without_secrets(self) -> dict[str, str]:
        values = {name: "" if value is None else str(value) for name, value in self}
        return {variable_of(name): without_password(text) for name, text in values.items()}


@contextmanager
def binding(setting: str, address: str) -> Iterator[None]:
    """Goes around the opening of the port that a setting names, to say why that failed."""
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        raise SetupError(
            f"cannot listen on {address}: it is in use, or not this machine's; choose another with {flag_of(setting)}"
        ) from error


def flag_of(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def variable_of(setting: str) -> str:
    return f"SUFFICIO_{setting.upper()}"
