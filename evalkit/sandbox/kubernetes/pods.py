"""A run's pods: made, followed through one watch, and removed."""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from evalkit.core.concurrency import shielded
from evalkit.core.errors import SandboxError, SetupError
from evalkit.core.text import count
from evalkit.sandbox.kubernetes.client import Client, Object, Refusal
from evalkit.sandbox.kubernetes.options import KubernetesOptions
from evalkit.sandbox.kubernetes.pod import Pod
from evalkit.sandbox.owner import KEPT_LABEL, OWNER_LABEL, has_died, ownership

_log = logging.getLogger("evalkit")
_MANAGED_BY, _RUN_LABEL = "app.kubernetes.io/managed-by", "evalkit.run"
# An agent's hours of work are not to be given up for a tidier cluster, nor its pod given a proxy.
_ANNOTATIONS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
    "linkerd.io/inject": "disabled",
}
_LABELS = {_MANAGED_BY: "evalkit", "sidecar.istio.io/inject": "false"}
_QUOTA_EVERY_SEC, _WORTH_A_LINE_SEC, _REMOVAL_SEC = 5, 10, 30


class Pods:
    def __init__(self, client: Client, options: KubernetesOptions) -> None:
        self._client, self._options = client, options
        self._run = secrets.token_hex(8)
        self._pods: dict[str, Pod] = {}
        self._kept: set[str] = set()
        self._watching = asyncio.create_task(self._watch())

    @asynccontextmanager
    async def open(self, manifest: Object) -> AsyncIterator[Pod]:
        """A pod that has been made, and is removed however the block ends unless it `is_kept`."""
        name = manifest["metadata"]["name"]
        pod = self._pods[name] = Pod(self._client, name, self._options.pending_minutes * 60)
        try:
            async with pod.pending():
                await self._create(pod, self._completed(manifest))
            yield pod
        finally:
            await shielded(self._remove(pod))

    async def admitted(self, manifest: Object) -> Object:
        """The pod as the cluster would change it, unless a quota is in the way. Nothing is made.

        Raises `Refusal`.
        """
        manifest = self._completed(manifest)
        try:
            return await self._client.call("POST", self._client.pods, manifest, dryRun="All")
        except Refusal as refusal:
            if _is_over_quota(refusal):
                return manifest
            raise

    def waits(self) -> list[str]:
        """A line on each reason that pods have long been waiting for."""
        early = time.monotonic() - _WORTH_A_LINE_SEC
        waits = Counter(it.wait for it in self._pods.values() if it.wait and it.made_at < early)
        return [f"{count(number, 'pod')} {wait}" for wait, number in waits.items()]

    async def close(self) -> None:
        """A creation that was cancelled may have overtaken its pod's removal."""
        self._watching.cancel()
        await asyncio.wait([self._watching])
        with suppress(SandboxError):
            for pod in await _listed(self._client, f"{_RUN_LABEL}={self._run}"):
                if (name := pod["metadata"]["name"]) not in self._kept:
                    await _delete(self._client, name)

    def _completed(self, manifest: Object) -> Object:
        """With what every pod has: its owner, its place, and no means to reach the cluster."""
        options, given, spec = self._options, manifest["metadata"], manifest["spec"]
        labels = options.labels | given.get("labels", {}) | _LABELS | {_RUN_LABEL: self._run}
        notes = _ANNOTATIONS | options.annotations | ownership() | given.get("annotations", {})
        spec = spec | {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,  # With 0, a pod is gone before its processes are.
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "nodeSelector": {"kubernetes.io/os": "linux"} | options.node_selector,
            "tolerations": [*options.tolerations, *spec.get("tolerations", ())],
            "imagePullSecrets": [{"name": name} for name in options.pull_secrets],
            "runtimeClassName": options.runtime_class,
            "priorityClassName": options.priority_class,
        }
        metadata = given | {"labels": labels, "annotations": notes}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    async def _create(self, pod: Pod, manifest: Object) -> None:
        while True:
            try:
                return pod.note(await self._client.call("POST", self._client.pods, manifest))
            except Refusal as refusal:
                if "already exists" in str(refusal):  # The reply to an earlier try was lost.
                    return None
                if not _is_over_quota(refusal):
                    raise SetupError(f"the pod was refused. {refusal}") from refusal
                pod.wait = f"waiting for the namespace's quota: {str(refusal).rpartition(': ')[2]}"
            await asyncio.sleep(_QUOTA_EVERY_SEC)

    async def _remove(self, pod: Pod) -> None:
        pod.close_streams()
        try:
            if pod.is_kept:
                self._kept.add(pod.name)
            elif await _delete(self._client, pod.name):
                async with asyncio.timeout(_REMOVAL_SEC):
                    await pod.until(lambda: pod.is_gone)
        except TimeoutError:
            pass  # Its node is slow or lost. The cluster goes on with it.
        except SandboxError as error:
            # Not raised: the trial's result must not be lost over this.
            _log.warning("Could not remove the pod %s, which will expire. %s", pod.name, error)
        finally:
            del self._pods[pod.name]

    async def _watch(self) -> None:
        async for event in self._client.watch(f"{_RUN_LABEL}={self._run}"):
            if pod := self._pods.get(event["object"].get("metadata", {}).get("name")):
                pod.note(event["object"], is_gone=event["type"] == "DELETED")


async def remove_orphans(client: Client, *, kept_too: bool = False) -> list[str]:
    """The pods of this machine's dead runs, and those of any run that have ended or expired."""
    removed = []
    for pod in await _listed(client, f"{_MANAGED_BY}=evalkit"):
        name, notes = pod["metadata"]["name"], pod["metadata"].get("annotations", {})
        is_dead = has_died(notes.get(OWNER_LABEL, ""), is_elsewhere=True)
        is_orphan = is_dead and (kept_too or KEPT_LABEL not in notes)
        has_ended = pod["status"].get("phase") in ("Failed", "Succeeded")
        is_going = "deletionTimestamp" in pod["metadata"]
        if (is_orphan or has_ended) and not is_going and await _delete(client, name):
            removed.append(f"pod/{name}")
    return removed


async def _listed(client: Client, selector: str) -> list[Object]:
    found = await client.call("GET", client.pods, labelSelector=selector, patience_sec=0)
    return list(found["items"])


async def _delete(client: Client, name: str) -> bool:
    """False if there is none. It does not wait long, since a Ctrl-C may be waiting for it."""
    try:
        await client.call("DELETE", f"{client.pods}/{name}", patience_sec=3)
    except Refusal as refusal:
        if refusal.status == 404:
            return False
        raise
    return True


def _is_over_quota(refusal: Refusal) -> bool:
    """Two pods that claim a quota at once give a conflict."""
    return "exceeded quota" in str(refusal) or "on resourcequotas" in str(refusal)
