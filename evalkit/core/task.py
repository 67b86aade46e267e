"""A task: what the model is given, and what only graders see."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from evalkit.core.environment import MAIN_SERVICE, Environment, HealthCheck, Network
from evalkit.core.messages import Message

JUDGE_URLS = {
    "ANTHROPIC_BASE_URL": "",
    "OPENAI_BASE_URL": "/v1",
    "OPENAI_API_BASE": "/v1",
    "LITELLM_PROXY_API_BASE": "/v1",
}
"""The variables that lead a verifier to its judge, and what each adds to the gateway's URL."""


@dataclass(frozen=True)
class Phase:
    """Who works in the sandbox, with what, and for how long."""

    user: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    timeout_sec: float | None = None
    network: Network | None = None
    """`None` keeps the environment's policy."""
    judge_keys: tuple[str, ...] = ()
    """The variables in which it expects a judge's key. They get a gateway token."""


@dataclass(frozen=True)
class Hook:
    command: str
    service: str = MAIN_SERVICE
    user: str | None = None
    timeout_sec: float = 60


@dataclass(frozen=True)
class Artifact:
    source: str
    service: str = MAIN_SERVICE
    destination: str | None = None
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verifier:
    """A task's own tests."""

    phase: Phase
    tests: tuple[Path, ...]
    """Folders to lay over each other at /tests; none if the verifier's image holds them."""
    environment: Environment | None = None
    """A sandbox of its own, which gets only the artifacts. `None` means the agent's."""
    hooks: tuple[Hook, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    is_last: bool = True
    """False if a further step needs the agent's sandbox."""


@dataclass(frozen=True)
class Solution:
    folder: Path
    variables: Mapping[str, str]
    unmet: str = ""
    """Why it cannot run here. That stops only the oracle."""


@dataclass(frozen=True)
class Step:
    """One part of a task that is worked and graded in turns, all in one sandbox."""

    name: str
    task: "Task"
    files: Path | None = None
    """Copied to the working directory first; a `setup.sh` among them is run."""
    healthcheck: HealthCheck | None = None
    minimums: Mapping[str, float] = field(default_factory=dict)
    """The rewards below which no further step is run."""


@dataclass(frozen=True, slots=True)
class Task:
    """One question or problem of a benchmark."""

    id: str
    digest: str
    messages: Callable[[], list[Message]]
    """Builds the opening messages. Images are read only now."""
    target: Any = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    """The record of the data, which templates see."""
    group: str = ""
    weight: float = 1
    """Its share of the score, beside the other tasks'."""
    inputs: Callable[[], Mapping[str, bytes | Path]] = dict
    """Files and folders for the agent's working directory, by name."""
    environment: Environment | None = None
    agent: Phase = Phase()
    verifier: Verifier | None = None
    solution: Solution | None = None
    steps: tuple[Step, ...] = ()
    step_score: Literal["mean", "final"] = "mean"
    unmet: str = ""
    """Why the task cannot run here, where its source already shows that."""
    has_images: bool = False
    variant: Callable[[int], "Task"] | None = None
    """Gives the task as one repeat sees it, where repeats differ."""

    @property
    def prompt(self) -> str:
        return "\n\n".join(message.text for message in self.messages() if message.role == "user")

    @property
    def parts(self) -> tuple["Task", ...]:
        """Its steps, or itself."""
        return tuple(step.task for step in self.steps) or (self,)
