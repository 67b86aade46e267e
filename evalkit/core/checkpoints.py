"""How a harness lets an attempt be saved, so that a later command can go on with it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from msgspec import Struct

from evalkit.core.messages import Message


class AgentState(Struct, frozen=True):
    """What a harness needs, besides the sandbox's files, to go on."""

    conversations: Sequence[Sequence[Message]]
    """They are stored as places in the transcript, so their length costs nothing."""
    values: Mapping[str, Any] = {}
    """A few values that JSON can hold."""


class Checkpoints:
    """One attempt's checkpoints. None is taken unless the harness says that it `can_resume`.

    This class itself takes none, for a conversation that is not the attempt's.
    """

    restored: AgentState | None = None
    """The state to go on from, or `None` for a new attempt. The files are back already."""
    notice = ""
    """What to tell the model of the processes that it has lost. Blank if it has lost none."""

    def follow(self, describe: Callable[[], AgentState], lag_sec: float | None = None) -> None:
        """Give the function that describes the attempt as it stands, at any moment.

        An agent program, which runs inside the sandbox, has a `lag_sec`: how long after a call
        begins its own files may still lack the conversation.
        """

    def waiting(self) -> AbstractAsyncContextManager[None]:
        """A block, such as a call to the model, in which the agent changes no file.

        Checkpoints are taken in it, and it does not end while one is being taken.
        """
        return nullcontext()
