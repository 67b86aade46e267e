"""What a sandbox backend does, the table of backends, and the choice among them."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Any, ClassVar, Protocol, Self

from evalkit.core.definition import Plugin
from evalkit.core.environment import MAIN_SERVICE, Environment, Resources
from evalkit.core.errors import EvalkitError, SetupError, UnmetNeed, UsageError
from evalkit.core.plugins import PluginTable
from evalkit.core.results import Deviation
from evalkit.core.sandbox import Sandbox
from evalkit.core.text import one_line
from evalkit.sandbox import limits
from evalkit.sandbox.settings import SandboxSettings

_log = logging.getLogger("evalkit")
KeepLog = Callable[[str, bytes], None]
"""Takes a log's name and its content."""


def under_service(service: str, keep_log: KeepLog) -> KeepLog:
    folder = "" if service == MAIN_SERVICE else f"services/{service}/"
    return lambda name, content: keep_log(folder + name, content)


class SandboxHost(Protocol):
    """What planning needs to know of the place where sandboxes will run."""

    name: str
    schedules: bool
    capacity: Resources

    def check(self, environment: Environment) -> None:
        """Raise `UnmetNeed`, naming what is lacking, if the environment cannot be had here."""

    def places_for(self, resources: Resources) -> float:
        """How many sandboxes of that size can be open at once."""


class Backend(ABC):
    """Opens sandboxes. Only `open` must be written."""

    Options: ClassVar[type[Plugin]] = Plugin
    """The class of `options`, whose fields `sandbox.backend` in evalkit.yaml may set."""
    name = ""
    """The name that it is registered under."""
    filters_routes = False
    """Whether a sandbox with no network keeps its routes, behind a filter that `open` proves."""
    schedules = False
    """Whether `open` waits for hardware by itself. `capacity` is then the most for one sandbox."""

    def __init__(self, settings: SandboxSettings) -> None:
        self.settings, self.capacity = settings, limits.capacity_of_this_machine()
        self.options = self.options_in(settings)

    @classmethod
    def options_in(cls, settings: SandboxSettings) -> Any:
        given = settings.backend
        return cls.Options.model_validate(given if isinstance(given, cls.Options | dict) else {})

    @classmethod
    async def start(cls, settings: SandboxSettings) -> Self:
        """Make the backend, or raise `UnmetNeed` to say what must be installed first."""
        return cls(settings)

    @classmethod
    async def clean(cls, settings: SandboxSettings, *, kept_too: bool) -> list[str]:
        """Remove what killed runs have left on other machines, and name it. Raises `UnmetNeed`."""
        return []

    @classmethod
    def lacks(cls, environment: Environment, settings: SandboxSettings) -> list[str]:
        """What the environment needs, hardware aside, that this backend cannot give it.

        By default that is any image, another user than root, and a change of network.
        """
        if environment.image:
            return [f"Docker for its image {environment.image}"]
        if environment.build:
            return ["Docker to build its Dockerfile"]
        if environment.compose:
            return ["Docker for its compose services"]
        if limits.network_modes(environment) > {"public"}:
            return ["Docker to change its network between phases"]
        others = [user for user in environment.users if user not in limits.ROOT_NAMES]
        return [f"Docker to run as the user '{user}'" for user in others[:1]]

    def check(self, environment: Environment) -> None:
        """Raise `UnmetNeed`, naming what is lacking, if the environment cannot be had here."""
        limits.check_needs(environment, self.capacity, *self.lacks(environment, self.settings))

    def places_for(self, resources: Resources) -> float:
        """How many sandboxes of that size can be open at once."""
        return limits.how_many_fit(resources, self.capacity)

    def hold_images(self, environments: Sequence[Environment]) -> AbstractAsyncContextManager[None]:
        """Wait until the disk has room for their images, and keep those for the block's length.

        An image that is brought in for such a block may be removed after it.
        """
        return nullcontext()

    def transfers(self) -> Sequence[str]:
        """A line on each pull and build that is under way."""
        return ()

    def deviations(self, environment: Environment) -> Sequence[Deviation]:
        """How what `prepare` has made differs from what the environment asks for."""
        return ()

    async def prepare(self, environment: Environment, keep_log: KeepLog) -> str | None:
        """Build or pull the image, once for all callers, and give its id. Raises `SetupError`."""
        self.check(environment)
        return None

    async def starts_idle(self, environment: Environment) -> bool:
        """Whether its sandbox, once prepared, may be opened before its turn: it runs nothing."""
        return False

    @abstractmethod
    def open(
        self, environment: Environment, keep_log: KeepLog
    ) -> AbstractAsyncContextManager[Sandbox]:
        """A sandbox that is ready for work, and is removed however the block ends."""

    async def close(self) -> None:  # noqa: B027 - most have nothing to give back
        """Give back what `start` took."""


BACKENDS = PluginTable[Backend](
    Backend,
    "evalkit.sandboxes",
    {
        "docker": "evalkit.sandbox.docker.backend:DockerBackend",
        "podman": "evalkit.sandbox.docker.backend:PodmanBackend",
        "kubernetes": "evalkit.sandbox.kubernetes.backend:KubernetesBackend",
        "bubblewrap": "evalkit.sandbox.bubblewrap.backend:BubblewrapBackend",
    },
)


async def choose_backend(settings: SandboxSettings, environments: Sequence[Environment]) -> Backend:
    """Start the backend that is named, or else Docker, or else bubblewrap.

    Raises `UnmetNeed`, saying what to install, if none works.
    """
    if settings.backend_name:
        return await _start(settings.backend_name, settings)
    try:
        docker = await _start("docker", settings)
        if not any(environment.names_image for environment in environments):
            await _fetch_default_image(docker)
    except UnmetNeed as no_docker:
        try:
            bubblewrap = await _start("bubblewrap", settings)
        except UnmetNeed as no_bubblewrap:
            raise UnmetNeed(f"there is no sandbox. {no_docker} {no_bubblewrap}") from None
        _log.warning("Using bubblewrap for sandboxes. %s", no_docker)
        return bubblewrap
    return docker


async def clean_elsewhere(settings: SandboxSettings, *, kept_too: bool) -> list[str]:
    """Have the backend that is named remove its leftovers, or else Kubernetes if it can be used."""
    if settings.backend_name:
        return await BACKENDS[settings.backend_name].clean(settings, kept_too=kept_too)
    with suppress(UnmetNeed):
        return await BACKENDS["kubernetes"].clean(settings, kept_too=kept_too)
    return []


async def _start(name: str, settings: SandboxSettings) -> Backend:
    try:
        backend = await BACKENDS[name].start(settings)
    except EvalkitError:
        raise
    except Exception as error:
        cause = one_line(f"{type(error).__name__}: {error}")
        raise UsageError(f"The sandbox backend '{name}' did not start: {cause}") from None
    backend.name = name
    return backend


async def _fetch_default_image(docker: Backend) -> None:
    try:
        await docker.prepare(Environment(), lambda name, content: None)
    except BaseException as error:
        await docker.close()
        if isinstance(error, SetupError):
            raise UnmetNeed(
                f"Docker lacks the default image ({error}). "
                "Set `sandbox.mirror` or `sandbox.default_image` in evalkit.yaml."
            ) from None
        raise
