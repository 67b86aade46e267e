"""The sandboxes that a task folder describes."""

from collections.abc import Iterable
from pathlib import Path

from evalkit.core.environment import (
    Environment,
    HealthCheck,
    McpServer,
    Network,
    Resources,
    is_pinned,
)
from evalkit.core.results import Deviation
from evalkit.data.harbor.compose import ComposeFile
from evalkit.data.harbor.config import EnvironmentTable, HealthCheckTable, McpTable
from evalkit.data.harbor.variables import HostVariables
from evalkit.sandbox.limits import network_modes

_DOCKERFILE, COMPOSE_FILE = "Dockerfile", "docker-compose.yaml"


def has_build_file(folder: Path) -> bool:
    return (folder / _DOCKERFILE).is_file() or (folder / COMPOSE_FILE).is_file()


def environment_of(
    table: EnvironmentTable, folder: Path, image: str | None, host: HostVariables
) -> Environment:
    """`folder` holds the build files, or else the files for the working directory."""
    has_files = folder.is_dir() and any(folder.iterdir()) and not has_build_file(folder)
    compose = ComposeFile(folder / COMPOSE_FILE) if (folder / COMPOSE_FILE).is_file() else None
    may_build = not image or is_pinned(image)
    return Environment(
        image=image or None,
        build=folder if (folder / _DOCKERFILE).is_file() and may_build else None,
        compose=folder / COMPOSE_FILE if compose else None,
        compose_variables=compose.variables(host, table.env) if compose else {},
        files=folder if has_files else None,
        workdir=table.workdir,
        variables=host.expand(table.env),
        resources=Resources(
            table.cpus,
            table.memory_mb,
            table.storage_mb,
            table.gpus,
            table.gpu_types,
            fixed_subnet=bool(compose and compose.fixes_subnet),
        ),
        network=_network(table, names_image=bool(image) or has_build_file(folder)),
        healthcheck=healthcheck_of(table.healthcheck),
        build_timeout_sec=table.build_timeout_sec,
        mcp_servers=tuple(_mcp_server(server, host) for server in table.mcp_servers),
        skills_dir=table.skills_dir,
    )


def healthcheck_of(table: HealthCheckTable | None) -> HealthCheck | None:
    return HealthCheck(**table.model_dump()) if table else None


def _network(table: EnvironmentTable, *, names_image: bool) -> Network:
    """In Harbor, silence asks for the internet: such tests install their tools as they start.

    A task with no image is evalkit's extension, so there silence asks for nothing.
    """
    is_public = names_image if table.allow_internet is None else table.allow_internet
    return table.network or Network("public" if is_public else "none")


def _mcp_server(table: McpTable, host: HostVariables) -> McpServer:
    return McpServer(
        name=table.name,
        transport="streamable-http" if table.transport == "http" else table.transport,
        url=table.url,
        command=(table.command, *table.args) if table.command else (),
        headers=host.expand(table.headers, embedded=True),
    )


def deviations(environments: Iterable[Environment]) -> list[Deviation]:
    """Where the network of these environments is not what it would be in Harbor."""
    if not any(it.names_image and "allowlist" in network_modes(it) for it in environments):
        return []
    actual = "for those that obey HTTPS_PROXY"
    return [Deviation("allow-lists", "for every program", actual, "trial")]
