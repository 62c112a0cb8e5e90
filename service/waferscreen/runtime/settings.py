"""The service's settings, from `WAFERSCREEN_*` variables."""

from pathlib import Path
from typing import Literal, Self

from platformdirs import user_data_path
from pydantic import Field, FilePath, PositiveFloat, PositiveInt, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from waferscreen_model.errors import InputError

MEGABYTE = 2**20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WAFERSCREEN_", env_ignore_empty=True, frozen=True)

    data_dir: Path = Field(default_factory=lambda: user_data_path("waferscreen"))
    database_url: str | None = Field(default=None, repr=False)
    admin_key: SecretStr | None = None
    runtime: Literal["onnx", "torchscript"] = "onnx"

    s3_bucket: str | None = None
    s3_prefix: str = ""
    s3_endpoint_url: str | None = None

    max_lots_in_work: PositiveInt = 4
    max_lots_waiting: int = Field(default=32, ge=0)
    max_wait_seconds: PositiveFloat = 30
    work_memory_mb: PositiveInt = 4096
    cache_mb: PositiveInt = 8192
    shutdown_seconds: PositiveInt = 120

    tls_certificate: FilePath | None = None
    tls_key: FilePath | None = None
    trusted_proxies: str = "127.0.0.1"
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if self.tls_key and not self.tls_certificate:
            raise ValueError("WAFERSCREEN_TLS_KEY needs WAFERSCREEN_TLS_CERTIFICATE")
        return self


def load_settings() -> Settings:
    """The settings in the environment. A message about a bad one leaves out its value, which may be secret."""
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"WAFERSCREEN_{name}: ".upper() for name in first["loc"])
        raise InputError(f"{place}{first['msg']}") from None
