"""What a task's containers are to be: its lone one, or those of its compose file.

They share one network, so a compose file that relies on more than that is refused by name.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from evalkit.core.digest import digest_value
from evalkit.core.environment import MAIN_SERVICE, Environment, HealthCheck
from evalkit.sandbox import limits
from evalkit.sandbox.base import KEEP_ALIVE
from evalkit.sandbox.docker.compose.reading import HOST_LOGS, Document, unescaped
from evalkit.sandbox.docker.compose.trust import lies_in
from evalkit.sandbox.docker.specification import image_health_check

KEEPING_ALIVE = ["sh", "-c", KEEP_ALIVE]
_HONOURED = """
    build cap_add cap_drop command configs container_name cpus depends_on deploy entrypoint
    environment expose extra_hosts gpus healthcheck hostname image links mem_limit network_mode
    networks ports privileged read_only secrets security_opt shm_size stdin_open tmpfs tty user
    volumes working_dir"""
_WITHOUT_EFFECT = """
    develop init labels logging mem_reservation memswap_limit pids_limit platform profiles
    pull_policy restart stop_grace_period stop_signal"""
_KNOWN_KEYS = {*_HONOURED.split(), *_WITHOUT_EFFECT.split()}
_KNOWN_SECURITY = re.compile(r"(seccomp|apparmor)[:=]unconfined|no-new-privileges.*|label[:=].*")
_NANOSECONDS = {"ns": 1, "us": 1e3, "µs": 1e3, "ms": 1e6, "s": 1e9, "m": 60e9, "h": 3600e9}


@dataclass(frozen=True)
class Volume:
    """What a container sees at `target`."""

    target: str
    name: str
    """Services that give the same name see the same files."""
    source: Path | bytes | None = None
    """The host's files that it starts with, or one file's content."""
    is_read_only: bool = False
    is_cached: bool = False
    """It is the node's one copy of the source, and not the pod's own."""
    takes_image_files: bool = False


@dataclass(frozen=True)
class Service:
    name: str
    stated: Mapping[str, Any]
    """Its entry in the compose file, or what that would be."""
    volumes: Sequence[Volume] = ()
    awaited: set[str] = field(default_factory=set)
    """The conditions that others depend on it for."""

    @property
    def runs_once(self) -> bool:
        return "service_completed_successfully" in self.awaited

    @property
    def holds_up_others(self) -> bool:
        return self.runs_once or "service_healthy" in self.awaited

    def limit(self, key: str, short_key: str) -> float:
        stated = self.stated.get("deploy", {}).get("resources", {}).get("limits", {})
        return float(self.stated.get(short_key) or stated.get(key) or 0)

    def health_check(self, of_image: HealthCheck | None) -> HealthCheck | None:
        stated = self.stated.get("healthcheck", {})
        if stated.get("disable") or not stated.get("test"):
            return None if stated.get("disable") else of_image
        return check_from(stated["test"], stated)


def check_from(test: Sequence[str], options: Mapping[str, Any]) -> HealthCheck | None:
    """From a health check as a compose file has it."""
    config: dict[str, Any] = {"Test": test, "Retries": int(options.get("retries", 0))}
    for key in ("interval", "timeout", "start_period", "start_interval"):
        parts = re.findall(r"([\d.]+)([a-zµ]+)", options.get(key, ""))
        name = key.title().replace("_", "")
        config[name] = sum(float(number) * _NANOSECONDS.get(unit, 0) for number, unit in parts)
    return image_health_check({"Healthcheck": config})


def capabilities(service: Mapping[str, Any], key: str) -> set[str]:
    """Those under `cap_add` or `cap_drop`, as Kubernetes names them."""
    return {it.upper().removeprefix("CAP_") for it in service.get(key, ())}


def services_of(environment: Environment, document: Document | None) -> list[Service]:
    """In the order in which they must start."""
    cached = [
        Volume(it.target, digest_value(it.source), it.source, is_read_only=True, is_cached=True)
        for it in environment.mounts
    ]
    if document is None:
        return [Service(MAIN_SERVICE, {"command": KEEPING_ALIVE}, cached)]
    document = unescaped(document)
    stated: dict[str, Any] = document["services"]
    volumes = {name: list(_volumes(it, document, environment)) for name, it in stated.items()}
    volumes[MAIN_SERVICE] += [*cached, *_log_folders(volumes, stated[MAIN_SERVICE])]
    services = {name: Service(name, it, volumes[name]) for name, it in stated.items()}
    needs = {name: it.get("depends_on", {}) for name, it in stated.items()}
    for name, need in itertools.chain.from_iterable(it.items() for it in needs.values()):
        if name in services:
            services[name].awaited.add(need["condition"])
    return [services[name] for name in _in_order(needs, services)]


def host_lines(services: Sequence[Service]) -> list[str]:
    """For /etc/hosts. Every name of every service leads to the loopback that they share."""
    lines = [f"127.0.0.1 {name}" for name in host_names(services)]
    for entry in itertools.chain(*(it.stated.get("extra_hosts", ()) for it in services)):
        name, address = re.split("[=:]", entry, maxsplit=1)
        lines.append(f"{address.strip('[]')} {name}")
    return lines


def host_names(services: Sequence[Service]) -> list[str]:
    names = set()
    for service in services:
        stated = service.stated
        names |= {service.name, stated.get("container_name"), stated.get("hostname")}
        names |= {link.rpartition(":")[2] for link in stated.get("links", ())}
        for joined in stated.get("networks", {}).values():
            names |= {*(joined or {}).get("aliases", ())}
    return sorted(filter(None, names))


def beyond_a_pod(environment: Environment, document: Document) -> Iterator[str]:
    """What the file asks for that the containers of one pod cannot have."""
    document, modes = unescaped(document), limits.network_modes(environment)
    services = document["services"]
    for name, service in services.items():
        yield from (f"{it} for {name}" for it in _of_service(name, service, environment))
    joined = {name: set(it.get("networks", ())) for name, it in services.items()}
    joined = {name: keys for name, keys in joined.items() if keys}
    for one, other in itertools.combinations(joined, 2):
        if not joined[one] & joined[other]:
            yield f"networks that keep {one} from {other}"
    for name, keys in joined.items():
        if "public" in modes and all(document["networks"][key].get("internal") for key in keys):
            yield f"an internal network that keeps {name} from a public one"
    ports = {name: _ports(it) for name, it in services.items()}
    for one, other in itertools.combinations(ports, 2):
        yield from (f"port {it} for both {one} and {other}" for it in ports[one] & ports[other])
    for kind in ("network", "volume", "secret", "config"):
        for name, stated in document.get(f"{kind}s", {}).items():
            if stated.get("external") or "device" in stated.get("driver_opts", {}):
                yield f"the host's {kind} {name}"


def _of_service(name: str, service: Mapping[str, Any], environment: Environment) -> Iterator[str]:
    yield from (f"`{key}`" for key in sorted(service.keys() - _KNOWN_KEYS) if service[key])
    if service.get("network_mode", "bridge").partition(":")[0] not in ("bridge", "service"):
        yield f"`network_mode: {service['network_mode']}`"
    if any((it or {}).keys() - {"aliases"} for it in service.get("networks", {}).values()):
        yield "an address of its own"
    if any(it.endswith("host-gateway") for it in service.get("extra_hosts", ())):
        yield "`host-gateway`"
    deploy = service.get("deploy", {})
    if deploy.get("replicas", 1) != 1:
        yield "`replicas`"
    wants_gpus = service.get("gpus") or deploy.get("resources", {}).get("reservations", {}).get(
        "devices"
    )
    if wants_gpus and not (name == MAIN_SERVICE and environment.resources.gpus):
        yield "GPUs"
    if name != MAIN_SERVICE and not re.fullmatch(
        r"((root|\d+)(:(root|\d+))?)?", service.get("user", "")
    ):
        yield f"the user '{service['user']}' by name and not by number"
    options = service.get("security_opt", ())
    yield from (f"`security_opt: {it}`" for it in options if not _KNOWN_SECURITY.fullmatch(it))
    can_mend = service.get("privileged") or capabilities(service, "cap_add") & {"NET_ADMIN", "ALL"}
    if can_mend and limits.network_modes(environment) != {"public"}:
        yield "power over a network that is to be closed"
    for mount in service.get("volumes", ()):
        if mount["type"] == "bind" and not _is_of_task(mount, environment):
            yield f"the host's {mount['source']}"


def _is_of_task(mount: Mapping[str, Any], environment: Environment) -> bool:
    assert environment.compose
    source, shared = Path(mount["source"]), environment.shared_folders
    folders = (environment.compose.parent, *(shared if mount.get("read_only") else ()))
    return source.parent == HOST_LOGS or any(lies_in(source, it) for it in folders)


def _ports(service: Mapping[str, Any]) -> set[str]:
    published = (f"{it['target']}/{it.get('protocol', 'tcp')}" for it in service.get("ports", ()))
    return {str(it).removesuffix("/tcp") for it in (*service.get("expose", ()), *published)}


def _in_order(needs: Mapping[str, Mapping[str, Any]], services: Mapping[str, Service]) -> list[str]:
    """One that others wait for starts as late as it can, since its check may need any other."""
    sorter = TopologicalSorter({name: it.keys() & services.keys() for name, it in needs.items()})
    sorter.prepare()
    ready: list[str] = []
    order: list[str] = []
    while sorter.is_active():
        ready = sorted([*ready, *sorter.get_ready()], key=lambda it: services[it].holds_up_others)
        order.append(ready.pop(0))
        sorter.done(order[-1])
    return order


def _volumes(
    service: Mapping[str, Any], document: Document, environment: Environment
) -> Iterator[Volume]:
    assert environment.compose
    for mount in service.get("volumes", ()):
        target, source = mount["target"], mount.get("source", "")
        is_read_only = mount.get("read_only", False)
        if mount["type"] == "volume":
            name = digest_value(source or [service, target])
            copies = not mount.get("volume", {}).get("nocopy")
            yield Volume(target, name, None, is_read_only, takes_image_files=copies)
        elif mount["type"] == "bind" and Path(source).parent == HOST_LOGS:
            yield Volume(target, f"logs-{Path(source).name}", None, is_read_only)
        elif mount["type"] == "bind":
            path = Path(source) if Path(source).exists() else None
            is_cached = bool(path) and not lies_in(source, environment.compose.parent)
            yield Volume(target, digest_value(source), path, is_read_only, is_cached)
    for kind, folder in (("configs", "/"), ("secrets", "/run/secrets")):
        for use in service.get(kind, ()):
            stated = document[kind][use["source"]]
            content = stated.get("content") or environment.compose_variables.get(
                stated.get("environment"), ""
            )
            given = Path(stated["file"]) if "file" in stated else content.encode()
            target = str(Path(folder, use.get("target") or use["source"]))
            yield Volume(target, digest_value([kind, use["source"]]), given, is_read_only=True)


def _log_folders(volumes: Mapping[str, Sequence[Volume]], main: Mapping[str, Any]) -> list[Volume]:
    """`main` sees the log folders that any service mounts, and can always write to them."""
    mounted = {it.name for it in itertools.chain(*volumes.values())}
    own = {it.target for it in volumes[MAIN_SERVICE]}
    logs = [Volume(f"/logs/{it}", f"logs-{it}") for it in ("agent", "verifier", "artifacts")]
    wanted = (it for it in logs if it.name in mounted or main.get("read_only"))
    return [it for it in wanted if it.target not in own]
