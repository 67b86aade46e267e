"""Asks the cluster what it will let evalkit do, before anything is made."""

import re
from contextlib import suppress
from dataclasses import replace

from evalkit.core.environment import Environment
from evalkit.core.errors import UnmetNeed
from evalkit.sandbox.docker.dockerfile import rename
from evalkit.sandbox.kubernetes.client import Client, Refusal
from evalkit.sandbox.kubernetes.helper import BESIDE
from evalkit.sandbox.kubernetes.manifest import Frame, bare_pod
from evalkit.sandbox.kubernetes.options import KubernetesOptions
from evalkit.sandbox.kubernetes.pods import Pods
from evalkit.sandbox.settings import SandboxSettings

RIGHTS = {"pods": ("create", "get", "list", "watch", "delete"), "pods/exec": ("create", "get")}
_OLDEST = (1, 30)
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


async def check_access(client: Client) -> None:
    """Raises `UnmetNeed`."""
    version = (await client.call("GET", "/version", patience_sec=3))["gitVersion"]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise UnmetNeed(f"The cluster runs {version}, and evalkit needs Kubernetes 1.30 or later.")
    lacking = []
    for name, verbs in RIGHTS.items():
        resource, _, part = name.partition("/")
        for verb in verbs:
            asked = {"namespace": client.namespace, "verb": verb}
            asked |= {"resource": resource, "subresource": part}
            review = await client.call("POST", _REVIEWS, {"spec": {"resourceAttributes": asked}})
            if not review["status"]["allowed"]:
                lacking.append(f"{verb} {name}")
    if lacking:
        raise UnmetNeed(
            f"This account may not {', '.join(lacking)} in the namespace {client.namespace}: "
            "give it the role in docs/kubernetes.md, or set `sandbox.backend.namespace`."
        )


async def check_claim(client: Client, name: str) -> None:
    """The cluster admits a pod whose claim is absent, and lets it wait for ever."""
    claims = f"/api/v1/namespaces/{client.namespace}/persistentvolumeclaims"
    try:
        await client.call("GET", f"{claims}/{name}")
    except Refusal as refusal:
        if refusal.status == 404:  # An account need not be allowed to look.
            raise UnmetNeed(
                f"The namespace {client.namespace} has no volume claim {name}: create it, or "
                "correct `sandbox.backend.cache_claim`."
            ) from None


async def frame_for(
    pods: Pods, options: KubernetesOptions, settings: SandboxSettings
) -> tuple[Frame, str]:
    """The most that pods may have, and why their interfaces cannot be taken away, or blank."""

    async def refusal(frame: Frame) -> Refusal | None:
        try:
            await pods.admitted(bare_pod(Environment(), frame))
        except Refusal as refused:
            return refused
        return None

    claim = options.cache_claim
    frame = Frame(
        rename(settings.python_image, settings),
        options.expiry_minutes * 60,
        cache={"persistentVolumeClaim": {"claimName": claim}} if claim else {"emptyDir": {}},
        takes_links=False,
    )
    if reason := await refusal(frame):
        advice = "Check the options under `sandbox.backend`."
        if reason.status == 404:
            advice = "Create their namespace, or name another in `sandbox.backend.namespace`."
        elif "PodSecurity" in str(reason):
            advice = "They run as root, so their namespace must allow the level `baseline`."
        raise UnmetNeed(f"The cluster refuses evalkit's pods. {advice} {reason}")
    frame = replace(frame, default_cpus=await _default_cpus(pods, frame))
    on_node = {"hostPath": {"path": options.cache_folder, "type": "DirectoryOrCreate"}}
    if not claim and not await refusal(replace(frame, cache=on_node)):
        frame = replace(frame, cache=on_node)
    if options.isolation == "policy":
        return frame, "`isolation` is `policy`"
    if await refusal(replace(frame, takes_links=True)):
        return frame, "it denies the helper NET_ADMIN"
    return replace(frame, takes_links=True), ""


async def _default_cpus(pods: Pods, frame: Frame) -> str:
    """A LimitRange or a webhook may set a limit where a task states none."""
    manifest = bare_pod(Environment(), frame)
    manifest["spec"]["containers"][0]["resources"] = {"limits": {"memory": "64Mi"}}
    with suppress(Refusal):
        containers = (await pods.admitted(manifest))["spec"]["containers"]
        own = next(it for it in containers if it["name"] == BESIDE)
        return str(own["resources"]["limits"].get("cpu", ""))
    return ""
