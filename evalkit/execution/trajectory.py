"""Leaves the agent's conversation in its sandbox, where Harbor's agents leave theirs for tests."""

import asyncio
import json
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from typing import IO
from uuid import uuid4

from evalkit.core.archives import pack_inputs
from evalkit.core.errors import SandboxWrecked
from evalkit.core.messages import Message
from evalkit.core.results import Attempt
from evalkit.core.task import Task
from evalkit.execution.context import TrialContext
from evalkit.planning.plan import PlannedRow
from evalkit.store import atif

_FOLDER, _NAME = "/logs/agent", "trajectory.json"
_version = cache(partial(version, "evalkit"))


async def write_trajectory(
    row: PlannedRow, task: Task, attempt: Attempt, context: TrialContext
) -> None:
    """It is made from evalkit's own record, and replaces whatever the agent has put there."""
    messages = context.transcript()[context.step_start :] or task.messages()
    agent = {"name": f"evalkit/{row.benchmark.harness.name}", "version": _version()}
    if row.model:
        agent["model_name"] = row.model.model
    archive = await asyncio.to_thread(_packed, agent, _ending_with(attempt, messages))
    # An agent that has spoilt only this folder may still pass tests that do not read it.
    with archive, suppress(SandboxWrecked):
        await context.sandbox.administer(f"rm -rf {_FOLDER}/{_NAME}")
        await context.sandbox.upload(archive, _FOLDER)


def _ending_with(attempt: Attempt, messages: list[Message]) -> list[Message]:
    """Tests read the answer from the agent's last step.

    A program may give its answer to a tool, or make a call on the side after it.
    """
    last = next((it.visible_text for it in reversed(messages) if it.role == "assistant"), "")
    reply = attempt.reply.strip()
    return [*messages, Message("assistant", reply)] if reply and reply != last else messages


def _packed(agent: dict[str, str], messages: list[Message]) -> IO[bytes]:
    document = {
        "schema_version": atif.VERSION,
        "session_id": str(uuid4()),
        "agent": agent,
        "steps": atif.steps_of(messages, _text_of),
    }
    return pack_inputs({_NAME: json.dumps(document).encode()})


def _text_of(message: Message) -> str:
    if message.role == "assistant":
        return message.visible_text
    return "\n".join(it if isinstance(it, str) else "[an image]" for it in message.parts)
