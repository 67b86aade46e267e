"""Rewrites a compose file, so that its copies share nothing with each other or with the host."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalkit.core.digest import digest_value
from evalkit.core.environment import MAIN_SERVICE, Environment
from evalkit.sandbox import limits
from evalkit.sandbox.docker.compose.reading import HOST_LOGS, Document, escaped, unescaped
from evalkit.sandbox.docker.compose.trust import lies_in
from evalkit.sandbox.docker.gpus import gpu_driver
from evalkit.sandbox.docker.specification import Origin, needs_init, unconfined_options
from evalkit.sandbox.outbound import BUNDLE_VARIABLES

WAY_OUT = "evalkit-outside"
"""The network that services are on only while the policy is public."""
_LOGGING = {"driver": "json-file", "options": {"max-size": "4m"}}
_DROPPED = ("build", "ports", "develop", "platform")
_LIMIT_KEYS = {
    "memory": ("mem_limit", "memswap_limit", "memory"),
    "cpus": ("cpus", "cpu_quota", "cpu_period"),
    "processes": ("pids_limit", "pids"),
}


@dataclass(frozen=True)
class Seed:
    """Files of the task that a service gets a copy of, since it may write to them."""

    service: str
    source: Path
    target: str


class IsolatedCopy:
    def __init__(
        self, document: Document, environment: Environment, name: str, labels: Mapping[str, str]
    ) -> None:
        assert environment.compose
        self.document: Document = copy.deepcopy(document) | {"name": name}
        self.services: dict[str, dict[str, Any]] = self.document["services"]
        self.seeds: list[Seed] = []
        self.networks: dict[str, dict[str, Any]] = self.document.pop("networks", {})
        """As the task states them. They are made beforehand, with addresses of evalkit's choice."""
        self.outgoing: list[str] = []
        """The services that join `WAY_OUT`."""
        self.host_names = set(self.services)
        self._environment, self._folder = environment, environment.compose.parent
        self._volumes: dict[str, dict[str, Any]] = self.document.setdefault("volumes", {})
        for service_name, service in self.services.items():
            self._connect(service)
            mounts = [self._private(mount, service_name) for mount in service.get("volumes", ())]
            service["volumes"] = list(filter(None, mounts))
            service["labels"] = service.get("labels", {}) | escaped(labels)
        for given in environment.mounts:
            paths = escaped({"source": str(given.source.resolve()), "target": given.target})
            self.services[MAIN_SERVICE]["volumes"].append(
                {"type": "bind", "read_only": True, **paths}
            )
        self._share_logs()
        self._close_networks()
        for key, volume in self._volumes.items():
            if not volume.get("external"):
                volume.update(name=f"{name}_{key}", labels=escaped(labels))
        self.document["networks"] = {
            key: stated if stated.get("external") else {"name": f"{name}_{key}", "external": True}
            for key, stated in self.networks.items()
        }

    def paths_to_read(self) -> list[Path]:
        """Our files that services mount. Other paths, which need trust, are the engine's own."""
        return [path for _, _, path in self._read_only_mounts()]

    def mount_from(self, origins: Mapping[Path, Origin]) -> None:
        for stated, key, path in list(self._read_only_mounts()):
            origin = origins[path]
            if origin.volume:
                self._volumes[origin.volume] = {"name": origin.volume, "external": True}
                stated.pop("bind", None)
                stated.update(type="volume", source=origin.volume, volume={"nocopy": True})
            elif origin.holder:
                stated[key] = escaped(str(origin.path))
                if key == "source":
                    stated["bind"] = {"create_host_path": False}

    def _read_only_mounts(self) -> Iterator[tuple[dict[str, Any], str, Path]]:
        """Each with the key under which it states its path, and that path."""
        environment = self._environment
        ours = [
            self._folder,
            *environment.shared_folders,
            *(it.source for it in environment.mounts),
        ]
        mounts = [it for service in self.services.values() for it in service["volumes"]]
        found = [(it, "source") for it in mounts if it["type"] == "bind" and it.get("read_only")]
        for kind in ("configs", "secrets"):
            found += [(it, "file") for it in self.document.get(kind, {}).values() if "file" in it]
        for stated, key in found:
            path = Path(unescaped(stated[key]))
            if path.exists() and any(lies_in(path, folder) for folder in ours):
                yield stated, key, path

    def equip(
        self,
        images: Mapping[str, Mapping[str, Any]],
        variables: Mapping[str, str],
        memory_mb: Mapping[str, int],
        gpus: Sequence[str],
        refused: Collection[limits.Limit],
    ) -> None:
        """What the file itself states outranks `variables` and the limits."""
        for name, service in self.services.items():
            for key in _DROPPED:
                service.pop(key, None)
            service.update(image=images[name]["Id"], pull_policy="never", logging=_LOGGING)
            service["stop_grace_period"] = "0s"  # Podman grants it even to a forced removal.
            # A read-only service gets no copy of the certificates.
            unfit = BUNDLE_VARIABLES if service.get("read_only") else {}
            given = {key: value for key, value in variables.items() if key not in unfit}
            service["environment"] = escaped(given) | service.get("environment", {})
            stated = _resources(service, "limits")
            if not (service.get("mem_limit") or stated.get("memory")):
                service["mem_limit"] = f"{memory_mb[name]}m"
                stated["memory"] = service["mem_limit"]
            stated.setdefault("pids", service.setdefault("pids_limit", limits.MOST_PROCESSES))
            service["pids_limit"] = stated["pids"]
        self._equip_main(self.services[MAIN_SERVICE], images[MAIN_SERVICE], gpus)
        for service in self.services.values():
            for key in (key for limit in refused for key in _LIMIT_KEYS[limit]):
                service.pop(key, None)
                _resources(service, "limits").pop(key, None)

    def unconfine_main(self, *, is_podman: bool) -> None:
        main, options = self.services[MAIN_SERVICE], unconfined_options(is_podman=is_podman)
        stated = main.get("security_opt", ())
        main["security_opt"] = sorted({*stated, *options, "systempaths=unconfined"})

    def _equip_main(
        self, main: dict[str, Any], image: Mapping[str, Any], gpus: Sequence[str]
    ) -> None:
        environment = self._environment
        main.setdefault("init", needs_init(image) and not main.get("entrypoint"))
        main["environment"] |= escaped(dict(environment.variables))
        if environment.resources.cpus and not main.get("cpus"):
            _resources(main, "limits").setdefault("cpus", environment.resources.cpus)
        if gpus:
            main.pop("gpus", None)
            device = {"driver": gpu_driver(gpus), "device_ids": list(gpus), "capabilities": ["gpu"]}
            _resources(main, "reservations")["devices"] = [device]

    def _connect(self, service: dict[str, Any]) -> None:
        if service.get("network_mode") in ("bridge", "default"):
            del service["network_mode"]
            service["networks"] = {"default": None}
            self.networks.setdefault("default", {})
        # Two trials cannot have a container of one name, but each may call its own by it.
        names = list(filter(None, [service.pop("container_name", None), service.get("hostname")]))
        for key, joined in service.get("networks", {}).items():
            aliases = [*(joined or {}).get("aliases", ()), *names]
            service["networks"][key] = (joined or {}) | {"aliases": aliases}
            self.host_names.update(aliases)

    def _close_networks(self) -> None:
        """Unless the policy is public throughout, the only way out is one that can be cut."""
        modes = limits.network_modes(self._environment)
        if modes == {"public"}:
            return
        leading_out = {key for key, stated in self.networks.items() if not stated.get("internal")}
        for stated in self.networks.values():
            stated["internal"] = True
        if "public" in modes:
            self.networks[WAY_OUT] = {}
            for name, service in self.services.items():
                if leading_out & service.get("networks", {}).keys():
                    self.outgoing.append(name)
                    if self._environment.network.mode == "public":
                        service["networks"][WAY_OUT] = None

    def _private(self, mount: dict[str, Any], service: str) -> dict[str, Any] | None:
        if mount["type"] != "bind":
            return mount
        source, is_read_only = Path(unescaped(mount["source"])), mount.get("read_only", False)
        if source.parent == HOST_LOGS:
            return self._volume(_logs_volume(source.name), mount["target"], is_read_only)
        if not lies_in(source, self._folder):
            return mount
        if source.is_file() and (is_read_only or self.services[service].get("read_only")):
            return mount | {"read_only": True}
        if source.is_dir() and is_read_only and not self._is_written(mount["source"]):
            return mount
        if source.exists() and not is_read_only:
            self.seeds.append(Seed(service, source.resolve(), unescaped(mount["target"])))
        if source.is_file():
            return None
        return self._volume(_files_volume(mount["source"]), mount["target"], is_read_only)

    def _is_written(self, source: str) -> bool:
        return _files_volume(source) in self._volumes or any(
            mount.get("source") == source and not mount.get("read_only")
            for service in self.services.values()
            for mount in service.get("volumes", ())
        )

    def _volume(self, key: str, target: str, is_read_only: bool = False) -> dict[str, Any]:
        self._volumes[key] = {}
        options = {"read_only": is_read_only, "volume": {"nocopy": True}}
        return {"type": "volume", "source": key, "target": target, **options}

    def _share_logs(self) -> None:
        """`main` sees the log folders that any service mounts, and can always write to them."""
        main = self.services[MAIN_SERVICE]
        mounts = main["volumes"]
        for name in ("agent", "verifier", "artifacts"):
            is_mounted = any(mount["target"] == f"/logs/{name}" for mount in mounts)
            if (_logs_volume(name) in self._volumes or main.get("read_only")) and not is_mounted:
                mounts.append(self._volume(_logs_volume(name), f"/logs/{name}"))


def _logs_volume(name: str) -> str:
    return f"evalkit-logs-{name}"


def _files_volume(source: str) -> str:
    return f"evalkit-files-{digest_value(source)}"


def _resources(service: dict[str, Any], kind: str) -> dict[str, Any]:
    stated: dict[str, Any] = service.setdefault("deploy", {}).setdefault("resources", {})
    found: dict[str, Any] = stated.setdefault(kind, {})
    return found
