"""Reads each compose file of a run once, and refuses what it claims of the host."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evalkit.core.digest import digest_value
from evalkit.core.environment import Environment
from evalkit.core.errors import UnmetNeed
from evalkit.sandbox.docker.compose import reading
from evalkit.sandbox.docker.images import Source

_POWERS = ("privileged", "devices", "device_cgroup_rules", "use_api_socket", "provider")
_NAMESPACES = ("network_mode", "pid", "ipc", "uts", "userns_mode", "cgroup")
_CAPABILITIES = {"ALL", "SYS_ADMIN", "SYS_MODULE", "SYS_RAWIO", "DAC_READ_SEARCH"}


class ComposeFiles:
    def __init__(self, *, are_trusted: bool) -> None:
        self._are_trusted = are_trusted
        self._documents: dict[str, reading.Document] = {}

    def document(self, environment: Environment) -> reading.Document:
        """Raises `UnmetNeed`."""
        assert environment.compose
        if (key := digest_value(environment)) not in self._documents:
            document = reading.read_compose(environment)
            claims = ", ".join(
                claims_on_host(document, environment.compose.parent, environment.shared_folders)
            )
            if claims and not self._are_trusted:
                raise UnmetNeed(
                    f"its compose file asks for {claims}: allow that with `sandbox.trust_compose`"
                )
            self._documents[key] = document
        return self._documents[key]

    def images(self, environment: Environment) -> dict[str, Source]:
        """By service. Raises `UnmetNeed`."""
        return reading.sources(self.document(environment), environment)


def claims_on_host(
    document: reading.Document, folder: Path, shared: Sequence[Path] = ()
) -> Iterator[str]:
    """`folder` holds the compose file, and the `shared` folders may be read."""
    document = reading.unescaped(document)
    for name, service in document["services"].items():
        yield from (f"{claim} for {name}" for claim in _of_service(service, folder, shared))
    for kind in ("network", "volume", "secret", "config"):
        for name, stated in document.get(f"{kind}s", {}).items():
            is_plain = stated.get("driver", "local") in ("local", "bridge")
            is_inside = lies_in(stated.get("file", folder), folder)
            is_device = "device" in stated.get("driver_opts", {})
            if stated.get("external") or is_device or not (is_plain and is_inside):
                yield f"the host's {kind} {name}"


def lies_in(path: str | Path, folder: Path) -> bool:
    return Path(path).resolve().is_relative_to(folder.resolve())


def _of_service(service: dict[str, Any], folder: Path, shared: Sequence[Path]) -> Iterator[str]:
    yield from (f"`{key}`" for key in _POWERS if service.get(key))
    for key in _NAMESPACES:
        if service.get(key, "").partition(":")[0] in ("host", "container"):
            yield f"`{key}: {service[key]}`"
    added = {name.upper().removeprefix("CAP_") for name in service.get("cap_add", ())}
    yield from (f"the capability {name}" for name in sorted(added & _CAPABILITIES))
    for mount in service.get("volumes", ()):
        source = Path(mount.get("source", ""))
        allowed = (folder, *shared) if mount.get("read_only") else (folder,)
        if (
            mount["type"] == "bind"
            and source.parent != reading.HOST_LOGS
            and not any(lies_in(source, it) for it in allowed)
        ):
            yield f"the host's {source}"
    if "build" in service and not lies_in(service["build"]["context"], folder.parent):
        yield f"the host's {service['build']['context']}"
