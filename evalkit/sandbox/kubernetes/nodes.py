"""The sizes of the nodes that a run's pods may be placed on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evalkit.core.environment import Resources
from evalkit.core.errors import UnmetNeed
from evalkit.sandbox import limits
from evalkit.sandbox.kubernetes.client import Client, Object, Refusal
from evalkit.sandbox.kubernetes.options import KubernetesOptions

GPU = "nvidia.com/gpu"
_FOR_GPUS = {"key": GPU, "operator": "Exists"}
_GPU_LABELS = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator")
# What is allocatable includes what the pods that every node runs have asked for.
_FREE_MEMORY_SHARE = 0.9
_STATE_SIZE = "state their size in `sandbox.backend.node_size`"


@dataclass(frozen=True)
class Node:
    size: Resources
    gpu_label: tuple[str, str] | None = None
    """The one that names its GPUs, and its value."""
    is_kept_for_gpus: bool = False

    def holds(self, wanted: Resources) -> bool:
        gpus = sum(limits.is_of_type(gpu, wanted.gpu_types) for gpu in self.size.gpu_types)
        size = self.size
        if self.is_kept_for_gpus and not wanted.gpus:
            return False
        return (
            wanted.cpus <= size.cpus and wanted.memory_mb <= size.memory_mb and wanted.gpus <= gpus
        )


class Nodes:
    def __init__(self, nodes: Sequence[Node], *, can_grow: bool = False) -> None:
        self._nodes, self._can_grow = nodes, can_grow

    @classmethod
    async def read(cls, client: Client, options: KubernetesOptions) -> "Nodes":
        """Raises `UnmetNeed` if there is none, or they cannot be listed."""
        if size := options.node_size:
            gpus = (_spaced(size.gpu_type),) * size.gpus
            stated = Resources(size.cpus, size.memory_mb, gpus=size.gpus, gpu_types=gpus)
            return cls([Node(stated)], can_grow=True)
        selector = ",".join(map("=".join, options.node_selector.items()))
        try:
            listed = await client.call("GET", "/api/v1/nodes", labelSelector=selector)
        except Refusal as refusal:
            raise UnmetNeed(
                f"The nodes cannot be listed: allow that, or {_STATE_SIZE}. {refusal}"
            ) from None
        nodes = [
            _node(it, is_kept_for_gpus=not _takes_pods(it, options.tolerations))
            for it in listed["items"]
            if _takes_pods(it, [*options.tolerations, _FOR_GPUS])
        ]
        if not nodes:
            raise UnmetNeed(
                "No node takes evalkit's pods: check `node_selector` and `tolerations`. If the "
                f"cluster adds nodes on demand, {_STATE_SIZE}."
            )
        return cls(nodes)

    @property
    def capacity(self) -> Resources:
        """That of the largest node, with the GPUs of all."""
        gpus = tuple(gpu for node in self._nodes for gpu in node.size.gpu_types)
        return replace(self.nearest(Resources()), gpus=len(gpus), gpu_types=gpus)

    def nearest(self, wanted: Resources) -> Resources:
        """The largest node that holds that much, or else the one that comes closest."""
        gpus = replace(wanted, cpus=0, memory_mb=0)
        return max(
            self._nodes,
            key=lambda it: (it.holds(wanted), it.holds(gpus), it.size.cpus, it.size.memory_mb),
        ).size

    def places_for(self, wanted: Resources) -> float:
        if self._can_grow:
            return math.inf
        able = (node.size for node in self._nodes if node.holds(wanted))
        return sum(limits.how_many_fit(wanted, size) for size in able) or 1

    def placement(self, wanted: Resources) -> Object:
        """The part of a pod's specification that leads it to GPUs of the right type."""
        if not wanted.gpus:
            return {}
        spec: Object = {"tolerations": [_FOR_GPUS]}
        labels = {it.gpu_label for it in self._nodes if it.gpu_label and it.holds(wanted)}
        if wanted.gpu_types and labels:
            terms = [
                {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
                for key, value in sorted(labels)
            ]
            required = {"nodeSelectorTerms": terms}
            spec["affinity"] = {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
            }
        return spec


def _node(node: Object, *, is_kept_for_gpus: bool) -> Node:
    from kubernetes.utils import parse_quantity

    free, labels = node["status"].get("allocatable", {}), node["metadata"].get("labels", {})
    cpus, memory, gpus = (parse_quantity(free.get(it, 0)) for it in ("cpu", "memory", GPU))
    label = next(((key, labels[key]) for key in _GPU_LABELS if key in labels), None)
    size = Resources(
        cpus=math.floor(cpus) or float(cpus),
        memory_mb=int(int(memory) * _FREE_MEMORY_SHARE) >> 20,
        gpus=int(gpus),
        gpu_types=(_spaced(label[1]) if label else "GPU",) * int(gpus),
    )
    return Node(size, label, is_kept_for_gpus)


def _spaced(gpu: str) -> str:
    """As the driver names it. A label's value cannot have spaces."""
    return gpu.replace("-", " ")


def _takes_pods(node: Object, tolerations: Sequence[Mapping[str, Any]]) -> bool:
    def is_tolerated(taint: Object) -> bool:
        return taint["effect"] == "PreferNoSchedule" or any(
            it.get("key") in (None, "", taint["key"])
            and it.get("effect") in (None, "", taint["effect"])
            and (it.get("operator") == "Exists" or it.get("value", "") == taint.get("value", ""))
            for it in tolerations
        )

    spec = node.get("spec", {})
    return not spec.get("unschedulable") and all(map(is_tolerated, spec.get("taints", ())))
