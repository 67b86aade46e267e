"""The `sandbox:` section of evalkit.yaml."""

from ipaddress import IPv4Network
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from evalkit.core.definition import Definition, Plugin, RelativePath


class SandboxSettings(Definition):
    """The settings that every sandbox backend is given."""

    backend: Any = None
    """A name, or options with the name under `type`. By default Docker, or else bubblewrap."""
    concurrency: PositiveInt | None = None
    """The most that are open at once. By default `-n`, or 32, and a few that start ahead."""
    lend_cpus: bool = True
    """Let other trials have an agent's CPUs while it waits for the model."""
    memory: Literal["reserved", "measured"] = "reserved"
    """Whether a running agent counts for the memory that it declares, or for what it has used."""
    keep: bool = False
    """Leave each sandbox behind, to be looked into."""
    default_image: str = "python:3.12-slim-bookworm"
    """For tasks that name no image."""
    helper_image: str | None = None
    """For the helper beside a sandbox on another machine. By default `default_image`."""
    images: dict[str, str] = Field(default_factory=dict)
    """Another name for an image; a name that ends in `/` stands for all that begin with it."""
    mirror: str | None = None
    """A registry to ask instead of Docker Hub."""
    proxy: str | None = None
    """For builds, and for sandboxes that start with a public network."""
    no_proxy: str | None = None
    ca_bundle: RelativePath | None = None
    """The certificates to trust, in builds and in sandboxes that have a network."""
    build_network: str | None = None
    """The Docker network of a Dockerfile's `RUN` steps, such as `host`."""
    image_disk_gb: PositiveFloat | None = None
    """The most that the images which evalkit brings may take. By default 2/3 of the free disk."""
    keep_images: bool = False
    """Never remove an image."""
    download_limit_mb: PositiveInt = 2048
    """The most that one copy out of a sandbox may hold."""
    allow_host_loopback: bool = False
    """Let an allow-list reach this machine's own loopback, as for a local mirror."""
    trust_compose: bool = False
    """Run compose files that ask for privileges, or for the host's files or namespaces."""
    user_namespaces: bool = False
    """Lift Docker's security profiles from the sandboxes whose tests run `unshare --user`."""
    subnets: IPv4Network = IPv4Network("10.213.0.0/16")
    """The addresses for the networks of compose tasks."""

    @property
    def python_image(self) -> str:
        return self.helper_image or self.default_image

    @property
    def backend_name(self) -> str | None:
        if isinstance(self.backend, dict):
            return self.backend.get("type")
        return self.backend.type if isinstance(self.backend, Plugin) else self.backend or None
