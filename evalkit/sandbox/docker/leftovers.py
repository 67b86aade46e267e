"""Removes containers, networks and volumes from an engine by their labels. Calls block."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from docker import APIClient

from evalkit.sandbox.docker.engine import Engine
from evalkit.sandbox.docker.helper_containers import NAME_PREFIX
from evalkit.sandbox.owner import KEPT_LABEL, OWNER_LABEL


def remove_from_engine(engine: Engine, *, kept_too: bool = False) -> list[str]:
    """Remove what dead runs have left, and give its names."""

    def is_orphan(labels: Mapping[str, str]) -> bool:
        return engine.has_outlived(labels[OWNER_LABEL]) and (kept_too or KEPT_LABEL not in labels)

    return remove_labelled(engine.api, OWNER_LABEL, is_orphan)


def remove_labelled(
    api: APIClient, label: str, is_doomed: Callable[[Mapping[str, str]], bool]
) -> list[str]:
    removed: list[str] = []
    filters = {"label": label}
    # Podman will not remove a container while another is in its network.
    containers = api.containers(all=True, filters=filters)
    for container in sorted(containers, key=lambda it: NAME_PREFIX not in str(it["Names"])):
        if is_doomed(container["Labels"]):
            with suppress(OSError):
                api.remove_container(container["Id"], force=True, v=True)
                removed += [name.lstrip("/") for name in container["Names"]]
                continue
            with suppress(OSError):  # Another run is removing it, or has done so.
                api.wait(container["Id"], timeout=15, condition="removed")
    for found, remove in (
        (api.networks(filters=filters), api.remove_network),
        (api.volumes(filters=filters)["Volumes"] or (), api.remove_volume),
    ):
        for each in found:
            if is_doomed(each["Labels"]):
                with suppress(OSError):  # A kept container uses it, or it has gone.
                    remove(each["Name"])
                    removed.append(each["Name"])
    return removed
