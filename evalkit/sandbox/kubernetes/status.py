"""Reads a pod's status: why it waits, how its containers have ended, and whether it is lost."""

import re
import time
from dataclasses import dataclass

from evalkit.core.text import one_line
from evalkit.sandbox.kubernetes.client import Object

LEASE_VOLUME = "state"
"""The one that a pod overfills in order to expire."""
_NOT_PULLED = ("ErrImagePull", "ImagePullBackOff")
_NEVER_PULLED = ("ErrImageNeverPull", "InvalidImageName")
_NOT_MADE = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_THROTTLED = re.compile(r"toomanyrequests|too many requests|rate limit|pull qps", re.I)
_ABSENT = re.compile(
    r"not ?found|manifest unknown|denied|unauthorized|forbidden|no match for platform", re.I
)


@dataclass(frozen=True)
class State:
    """Of one container."""

    kind: str = "waiting"
    reason: str = ""
    message: str = ""
    exit_code: int | None = None
    started: str = ""
    image_id: str = ""

    @property
    def has_begun(self) -> bool:
        """Whether it has started, or has failed to."""
        return self.kind != "waiting" or self.reason in _NOT_MADE

    @property
    def is_running(self) -> bool:
        return self.kind == "running"

    def __str__(self) -> str:
        ending = f" with status {self.exit_code}" if self.kind == "terminated" else ""
        last_line = one_line(self.message.strip().rpartition("\n")[2], 400)
        return f"{self.reason or self.kind}{ending}{f': {last_line}' if last_line else ''}"


class FailingPulls:
    """Tells when to give up a pod's pulls, which the node would go on trying for ever."""

    def __init__(self, patience_sec: float) -> None:
        self._patience_sec = patience_sec
        self._since: dict[str, float] = {}
        self._causes: dict[str, str] = {}

    def hopeless(self, pod: Object) -> str | None:
        """The cause, if so. A rate limit is waited out, as a queue is."""
        for name, state in states(pod).items():
            if state.reason in _NEVER_PULLED:
                return state.message
            if state.reason not in _NOT_PULLED:
                continue
            if state.reason == "ErrImagePull" or name not in self._causes:
                self._causes[name] = state.message  # A back-off need not repeat it.
            cause, since = self._causes[name], self._since.setdefault(name, time.monotonic())
            if _THROTTLED.search(cause):
                del self._since[name]
            elif _ABSENT.search(cause) or time.monotonic() - since >= self._patience_sec:
                return cause
        return None


def states(pod: Object) -> dict[str, State]:
    """By container, for those that the node has reported on."""
    status, found = pod.get("status", {}), {}
    for it in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        for kind, details in it.get("state", {}).items():
            found[it["name"]] = State(
                kind,
                details.get("reason", ""),
                details.get("message", ""),
                details.get("exitCode"),
                details.get("startedAt") or "",
                it.get("imageID", ""),
            )
    return found


def why_pending(pod: Object) -> str:
    for condition in pod.get("status", {}).get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition["status"] != "True":
            said = one_line(condition.get("message", "")).partition(" preemption:")[0]
            return f"waiting for a node: {said or condition.get('reason')}"
    troubles = [it for it in states(pod).values() if it.kind == "waiting" and it.message]
    return str(troubles[0]) if troubles else "pulling images or starting"


def why_lost(pod: Object, *, is_gone: bool) -> str | None:
    """What the cluster has done to it, if it has ended it or is about to."""
    status = pod.get("status", {})
    if f'volume "{LEASE_VOLUME}"' in status.get("message", ""):
        return "the pod expired, since its run was out of touch for `expiry_minutes`"
    for condition in status.get("conditions", ()):
        if condition["type"] == "DisruptionTarget" and condition["status"] == "True":
            return f"the pod was evicted: {one_line(condition.get('message', ''))}"
    if status.get("phase") == "Failed" and status.get("reason"):
        return f"the node ended the pod ({status['reason']}): {one_line(status.get('message', ''))}"
    is_deleted = is_gone or "deletionTimestamp" in pod["metadata"]
    return "the pod was deleted from outside" if is_deleted else None
