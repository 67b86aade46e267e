"""The options of the Kubernetes backend, which stand under `sandbox.backend` in evalkit.yaml."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    field_validator,
)

from evalkit.core.definition import Definition, Plugin

_Name = Annotated[str, StringConstraints(min_length=1)]


class NodeSize(Definition):
    cpus: PositiveFloat
    memory_mb: PositiveInt
    gpus: NonNegativeInt = 0
    gpu_type: str = "GPU"


class KubernetesOptions(Plugin):
    context: _Name | None = None
    """Of the kubeconfig. By default its current one, or else the account of evalkit's own pod."""
    namespace: _Name | None = None
    """By default that of the context or of the account."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: tuple[dict[str, Any], ...] = ()
    node_size: NodeSize | None = None
    """The most that one pod can get. By default it is read from the nodes."""
    pull_secrets: tuple[_Name, ...] = ()
    runtime_class: _Name | None = None
    priority_class: _Name | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    registry: _Name | None = None
    """Where the images that evalkit builds are pushed, as `HOST/PATH`."""
    cache_folder: _Name = "/var/lib/evalkit/cache"
    """Where each node keeps agent programs and data."""
    cache_claim: _Name | None = None
    """A volume claim that all nodes can mount, to keep them there instead."""
    isolation: Literal["auto", "interface", "policy"] = "auto"
    """How a pod is cut off: by taking its interface away, or by the cluster's NetworkPolicy."""
    pending_minutes: PositiveFloat = 360
    """How long a pod may wait for a node or for its images."""
    expiry_minutes: PositiveFloat = 15
    """How long a pod outlives the last sign of life from its run."""

    @field_validator("namespace")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name and not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", name):
            raise ValueError("a namespace's name has only small letters, digits and inner hyphens")
        return name

    @field_validator("cache_folder")
    @classmethod
    def _is_absolute(cls, folder: str) -> str:
        if not folder.startswith("/"):
            raise ValueError("it is a folder of each node, so its path must start with /")
        return folder
