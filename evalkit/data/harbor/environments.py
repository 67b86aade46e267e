"""The sandboxes that a task folder describes."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from evalkit.core.environment import (
    Environment,
    HealthCheck,
    McpServer,
    Network,
    Resources,
    is_pinned,
)
from evalkit.core.errors import UsageError
from evalkit.core.results import Deviation
from evalkit.core.text import one_line, read_text
from evalkit.data.harbor.config import EnvironmentTable, HealthCheckTable, McpTable
from evalkit.data.harbor.variables import HostVariables
from evalkit.sandbox.limits import network_modes

_DOCKERFILE, COMPOSE_FILE = "Dockerfile", "docker-compose.yaml"
_REFERENCE = re.compile(r"\$\$|\$\{(\w+)(:?-)?|\$(\w+)")
_ASSIGNED = re.compile(r"^\s*(?:export\s+)?(\w+)\s*[=:]", re.M)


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
        variables=host.expand(table.env, needs_keys=False),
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


class _Loader(yaml.SafeLoader):
    """Passes over Compose's own tags, such as `!reset`."""


_Loader.add_multi_constructor("!", lambda *_: None)


class ComposeFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._content = _table(yaml.load(read_text(path), _Loader))
        except yaml.YAMLError as error:
            raise UsageError(f"{path} is not valid YAML: {one_line(str(error))}.") from None

    @property
    def fixes_subnet(self) -> bool:
        networks = _table(self._content.get("networks")).values()
        return any(_table(_table(network).get("ipam")).get("config") for network in networks)

    def variables(self, host: HostVariables, known: Collection[str]) -> dict[str, str]:
        """The host's values for the names that the task does not set itself."""
        own = self._path.with_name(".env")
        known = {*known, *(_ASSIGNED.findall(read_text(own)) if own.is_file() else ())}
        wanted = [it for it in self._references() if it[0] not in known]
        values = {name: host.optional(name, has_default) for name, has_default in wanted}
        return {name: value for name, value in values.items() if value is not None}

    def _references(self) -> Iterator[tuple[str, bool]]:
        """The variables that the file reads, and whether it gives each a default."""
        for braced, default, bare in _REFERENCE.findall(json.dumps(self._content, default=str)):
            if braced or bare:
                yield braced or bare, bool(default)
        for service in _table(self._content.get("services")).values():
            stated = _table(service).get("environment")
            if isinstance(stated, list):
                yield from ((str(entry), False) for entry in stated if str(entry).isidentifier())
            yield from ((name, False) for name, value in _table(stated).items() if value is None)


def _table(value: Any) -> dict[str, Any]:
    """Compose reports what has the wrong shape."""
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else {}
