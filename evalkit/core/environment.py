"""What a task asks of its sandbox."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

MAIN_SERVICE = "main"


def is_pinned(image: str) -> bool:
    return "@sha256:" in image


@dataclass(frozen=True)
class Network:
    """What a sandbox may reach: nothing, the listed hosts, or anything."""

    mode: Literal["none", "allowlist", "public"] = "none"
    hosts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Resources:
    """The hardware of a sandbox or a machine. Zero means that it is not stated."""

    cpus: float = 0
    memory_mb: int = 0
    storage_mb: int = 0
    gpus: int = 0
    gpu_types: tuple[str, ...] = ()
    fixed_subnet: bool = False
    """Its compose file chooses its own addresses, which only one trial can have at a time."""
    are_caps: bool = False
    """Its CPUs and memory are the most that it may use, so a smaller host can run it too."""


@dataclass(frozen=True)
class HealthCheck:
    """A command that must succeed before a sandbox is used, by Docker's rules."""

    command: str
    interval_sec: float
    timeout_sec: float
    start_period_sec: float
    start_interval_sec: float
    retries: int


@dataclass(frozen=True)
class McpServer:
    """A server of tools that a task offers its agent."""

    name: str
    transport: Literal["stdio", "sse", "streamable-http"]
    url: str = ""
    command: tuple[str, ...] = ()
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Mount:
    """A folder of the host, seen read-only inside the sandbox."""

    source: Path
    target: str


@dataclass(frozen=True)
class Environment:
    """What a task asks of its sandbox. Without `image` or `build`, it gets a default system."""

    image: str | None = None
    build: Path | None = None
    """A folder with a Dockerfile. Beside an image that is pinned by digest, it is the fallback."""
    bases: Mapping[str, Path] = field(default_factory=dict)
    """Images that the Dockerfile names, each with the folder to build it from if it is absent."""
    compose: Path | None = None
    compose_variables: Mapping[str, str] = field(default_factory=dict)
    """The host's variables that the compose file may read."""
    files: Path | None = None
    """A folder whose content is copied to the working directory."""
    workdir: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    resources: Resources = Resources()
    network: Network = Network()
    later_networks: tuple[Network, ...] = ()
    """The policies that later phases will switch to."""
    users: tuple[str, ...] = ()
    """Those that its phases name."""
    healthcheck: HealthCheck | None = None
    build_timeout_sec: float = 1800
    mcp_servers: tuple[McpServer, ...] = ()
    skills_dir: str | None = None
    mounts: tuple[Mount, ...] = ()
    download_mb: int = 0
    """The size of the largest copy that must be able to leave it."""
    user_namespaces: bool = False
    """Whether its programs must be able to run `unshare --user`."""
    shared_folders: tuple[Path, ...] = ()
    """The data set's folders outside the task's, which its compose file may mount read-only."""
    labels: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """Say which trial a sandbox is opened for. evalkit sets them, and they change nothing in it."""

    @property
    def image_source(self) -> tuple[object, ...]:
        """Equal for environments that one pull or build serves."""
        return self.image, self.build, self.compose

    @property
    def names_image(self) -> bool:
        return any(self.image_source)
