"""Run a model card's benchmarks against a served endpoint.

The names in `__all__` are the public Python interface. Every submodule is private: it may change
in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# isort: off
if TYPE_CHECKING:
    from evalkit.api import compare, doctor, load, run, table
    from evalkit.core.checkpoints import AgentState, Checkpoints
    from evalkit.core.context import Context, Model, Web, Worker
    from evalkit.core.definition import Definition, Plugin, RelativeFile, RelativePath
    from evalkit.core.environment import Environment, HealthCheck, McpServer
    from evalkit.core.environment import Mount, Network, Resources
    from evalkit.core.errors import ContentFiltered, ContextOverflow, EvalkitError, GraderError
    from evalkit.core.errors import PageError, SandboxError, SandboxWrecked, SetupError, StopRun
    from evalkit.core.errors import TrialError, UnmetNeed, UsageError
    from evalkit.core.messages import Completion, Content, Image, Message, ToolCall, ToolSpec, Usage
    from evalkit.core.plugins import Figure, Function, Grader, Harness, Metric, Reader, Tool
    from evalkit.core.results import Attempt, Deviation, Grade
    from evalkit.core.sandbox import CommandResult, Process, Sandbox, Shell
    from evalkit.core.task import Phase, Task
    from evalkit.sandbox.backend import Backend, KeepLog
    from evalkit.sandbox.base import BaseSandbox, Changes
    from evalkit.sandbox.pipes import PipedProcess
    from evalkit.sandbox.settings import SandboxSettings
    from evalkit.sandbox.tunnel import Tunnel

    __version__: str

# fmt: off
__all__ = [
    "AgentState", "Attempt", "Backend", "BaseSandbox", "Changes", "Checkpoints", "CommandResult",
    "Completion", "Content", "ContentFiltered", "Context", "ContextOverflow", "Definition",
    "Deviation", "Environment", "EvalkitError", "Figure", "Function", "Grade", "Grader",
    "GraderError", "Harness", "HealthCheck", "Image", "KeepLog", "McpServer", "Message", "Metric",
    "Model", "Mount", "Network", "PageError", "Phase", "PipedProcess", "Plugin", "Process",
    "Reader", "RelativeFile", "RelativePath", "Resources", "Sandbox", "SandboxError",
    "SandboxSettings", "SandboxWrecked", "SetupError", "Shell", "StopRun", "Task", "Tool",
    "ToolCall", "ToolSpec", "TrialError", "Tunnel", "UnmetNeed", "Usage", "UsageError", "Web",
    "Worker",
    "compare", "doctor", "load", "run", "table",
]
_HOMES = (
    "core.errors", "core.results", "core.messages", "core.environment", "core.task",
    "core.sandbox", "core.checkpoints", "core.context", "core.definition", "core.plugins",
    "sandbox.settings", "sandbox.backend", "sandbox.base", "sandbox.pipes", "sandbox.tunnel", "api",
)
# fmt: on


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `evalkit --help` does not pay for them.
    if name == "__version__":
        return import_module("importlib.metadata").version("evalkit")
    if name not in __all__:
        raise AttributeError(f"module 'evalkit' has no attribute {name!r}")
    homes = (import_module(f"evalkit.{home}") for home in _HOMES)
    return next(getattr(home, name) for home in homes if hasattr(home, name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
