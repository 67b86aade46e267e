"""`evalkit.yaml`: the user's endpoints, judges, data copies and sandbox settings."""

from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from evalkit.catalog.document import Document, read_document
from evalkit.core.definition import Definition, Plugin, RelativePath
from evalkit.core.errors import suggest
from evalkit.endpoint.settings import EndpointSettings
from evalkit.sandbox.backend import BACKENDS
from evalkit.sandbox.settings import SandboxSettings
from evalkit.web.settings import WebSettings

DEFAULT_FILE = Path("evalkit.yaml")


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


class InstalledRunner(Definition):
    folder: RelativePath
    version: str = ""
    """Accepts this version in place of the one that the harness expects, as a deviation."""
    listen: IPv4Address | None = None
    """An address of this machine that the runner's containers or VMs reach."""
    variables: tuple[str, ...] = ()
    """Further variables of the host that it may read."""
    options: dict[str, str] = Field(default_factory=dict)
    at_once: PositiveInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_folder(cls, given: Any) -> Any:
        return {"folder": given} if isinstance(given, str) else given

    @field_validator("listen")
    @classmethod
    def _stays_private(cls, address: IPv4Address | None) -> IPv4Address | None:
        if address and (address.is_global or address.is_unspecified):
            raise ValueError("give a private address, such as that of Docker's bridge")
        return address


class Config(Definition):
    endpoints: dict[str, EndpointSettings] = Field(default_factory=dict)
    judges: dict[str, Annotated[list[str], BeforeValidator(_as_list), Field(min_length=1)]] = Field(
        default_factory=dict
    )
    """A row's judge name, and the endpoint or panel of endpoints that plays it."""
    data: dict[str, RelativePath] = Field(default_factory=dict)
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings)
    runners: dict[str, InstalledRunner] = Field(default_factory=dict)
    web: WebSettings = Field(default_factory=WebSettings)
    allow_env: tuple[str, ...] = ()
    """Variables of the host that tasks may read."""


def read_config(path: Path | None) -> Config:
    """The named file, or else `evalkit.yaml` in the current folder if there is one."""
    if path is None and not DEFAULT_FILE.is_file():
        return Config()
    document = read_document(path or DEFAULT_FILE)
    document = document.without(*(key for key, value in document.values.items() if value is None))
    config = document.parse(Config)
    for judge, panel in config.judges.items():
        for name in panel:
            if name not in config.endpoints:
                problem = f"there is no endpoint '{name}'. {suggest(name, config.endpoints)}"
                raise document.error(("judges", judge), problem)
    if not config.sandbox.backend:
        return config
    sandbox = config.sandbox.model_copy(update={"backend": _backend(document, config.sandbox)})
    return config.model_copy(update={"sandbox": sandbox})


def _backend(document: Document, settings: SandboxSettings) -> str | Plugin:
    """The backend's name, or its options if the file gives any."""
    at, given = ("sandbox", "backend"), settings.backend
    name = given.get("type") if isinstance(given, dict) else given
    if str(name) not in BACKENDS:
        hint = suggest(str(name), BACKENDS)
        raise document.error(at, f"'sandbox.backend' must name a backend, not {name!r}. {hint}")
    return str(name) if given == name else document.parse(BACKENDS[str(name)].Options, given, at)
