"""A trial's calls to the model and its judges: recorded, metered and watched for incidents."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from math import inf

from msgspec.structs import replace

from evalkit.core import errors
from evalkit.core.messages import MODEL_ROLE, Completion, Message, ToolCall, Usage
from evalkit.core.results import Deviation
from evalkit.core.standstill import awake_time
from evalkit.endpoint.client import Unreachable
from evalkit.endpoint.failures import Failure
from evalkit.endpoint.meanings import read_reply
from evalkit.endpoint.model import Clients, ModelAdapter, Role
from evalkit.endpoint.replicas import Replica
from evalkit.endpoint.request import Limits, Request
from evalkit.endpoint.stream import ReplyBuilder
from evalkit.execution import executor as events
from evalkit.execution.executor import Channel
from evalkit.execution.lending import MainThread
from evalkit.store.checkpoints import Learned, Span

# A silence is long from a tenth of the attempt's time, within these bounds.
_LONG_SHARE, _LEAST_LONG_SEC, _MOST_LONG_SEC = 0.1, 1.0, 300.0


class TrialModel(ModelAdapter):
    """Records one trial's calls to one role, and keeps them within the budget."""

    def __init__(
        self,
        role: Role,
        clients: Clients,
        conversation: "Conversation",
        channel: Channel,
        *,
        is_confidential: bool,
    ) -> None:
        try:
            super().__init__(role, clients.of(role))
        except errors.UsageError as error:
            raise errors.StopRun(str(error)) from None
        self.is_confidential = is_confidential
        self.calling: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
        """Is entered for the length of each call."""
        self._conversation, self._channel, self._limits = conversation, channel, role.limits
        self._is_tested = role.name == MODEL_ROLE
        self._drawn: set[int] = set()
        """The requests whose replies were thrown away, by the client or by an impatient caller."""
        self._undelivered: list[tuple[object, Completion]] = []
        """Replies whose callers tired of the wait for CPUs. Asking again must draw no new one."""
        self._waited_in_vain = self._longest_silence = self._longest_stall = 0.0
        self._last_heard = -inf
        self._noted: set[Deviation] = set()
        self._sources: list[tuple[Replica, object]] = []
        """The server and the fingerprint of each reply whose build is yet to be noted."""

    async def send(self, request: Request) -> Completion:
        asked, reply = (tuple(request.messages), tuple(request.tools)), None
        try:
            async with self.calling():
                reply = self._take_undelivered(asked) or await self._send_and_record(request)
        except asyncio.CancelledError:
            if reply:
                self._undelivered.append((asked, reply))
            raise
        finally:
            await self._note_builds()  # A trial that runs out of time is graded too.
        return reply

    @property
    def has_undelivered(self) -> bool:
        """Whether a caller has given up on a reply that waited for CPUs, and not asked again."""
        return bool(self._undelivered)

    def _take_undelivered(self, asked: object) -> Completion | None:
        for place, (earlier, _) in enumerate(self._undelivered):
            if earlier == asked:
                return self._undelivered.pop(place)[1]
        return None

    async def _send_and_record(self, request: Request) -> Completion:
        self._channel.check_budget()
        self._conversation.add_new(request.messages)
        self._conversation.main.follow(request, None)
        try:
            completion = await super().send(request)
        except (errors.EndpointError, *errors.REFUSALS) as error:
            if self.role.name != MODEL_ROLE and isinstance(
                error, errors.REFUSALS
            ):  # It may be echoed.
                is_overflow = isinstance(error, errors.ContextOverflow)
                culprit = errors.JudgeOverflow if is_overflow else errors.JudgeError
                raise culprit(self.name, confidential=f": {error.text()}") from None
            if self.role.name != MODEL_ROLE:
                raise errors.JudgeError(
                    f"{self.name}: {error}", confidential=error.confidential
                ) from None
            if isinstance(error, Unreachable):
                raise errors.StopRun(str(error)) from None
            raise
        if self._is_tested:
            for kind in completion.incidents:
                self._channel.send(events.IncidentNoted(kind))
                self._channel.send(
                    events.NoteAdded(MODEL_ROLE, f"the next reply's incident: {kind}")
                )
        self._conversation.main.follow(request, completion)
        return self._conversation.add_reply(completion)

    async def _note_builds(self) -> None:
        """A server is asked only once it has replied, since until then it may be starting."""
        while self._sources:
            replica, fingerprint = self._sources.pop()
            with self.clock.paused():
                build = await self.role.build_at(replica)
            self._channel.send(events.BuildNoted(build.with_fingerprint(fingerprint)))

    @property
    def stalled_sec(self) -> float:
        """The time that would void an attempt which ran out now: a stall, or calls given up.

        A checkpoint leaves it off the clock, or the try after a hung one would have no time left.
        """
        stall = self._longest_stall if self._longest_stall > _MOST_LONG_SEC else 0.0
        return max(stall, self._waited_in_vain)

    @property
    def learned(self) -> Learned:
        return Learned(self.client.writer.dialect.reasoning_field, round(self._longest_silence, 1))

    def recall(self, learned: Learned) -> None:
        dialect = self.client.writer.dialect
        dialect.reasoning_field = dialect.reasoning_field or learned.reasoning_field
        self._longest_silence = max(self._longest_silence, learned.longest_silence)

    def check_not_hung(self, seconds_used: float, *, is_out_of_time: bool) -> None:
        """Raise if the attempt has ended in a long silence, or has lost its time to a stall."""
        usual = max(seconds_used * _LONG_SHARE, 2 * self._longest_silence)
        least = min(_LEAST_LONG_SEC, seconds_used / 2)
        if self._waited_in_vain > min(max(usual, least), _MOST_LONG_SEC):
            silence = self._waited_in_vain
        elif is_out_of_time and self._longest_stall > max(
            seconds_used * _LONG_SHARE, _MOST_LONG_SEC
        ):
            silence = self._longest_stall
        else:
            return
        raise errors.EndpointHung(
            f"the agent's time ended, and the server had sent no token for {silence:,.1f} s of it. "
            "If it is only overloaded, lower --concurrency"
        )

    def before_request(self) -> None:
        self._channel.check_budget()

    def on_output(self) -> None:
        self._waited_in_vain = 0.0
        if self._is_tested:
            self._channel.send(events.OutputBegan())

    def on_end(
        self, request: Request, reply: ReplyBuilder, discarded: Usage | None, *, is_cancelled: bool
    ) -> None:
        self._longest_silence = max(self._longest_silence, reply.longest_silence)
        if reply.has_trickled:  # A buffered reply is silent for as long as the model writes.
            self._longest_stall = max(self._longest_stall, reply.longest_silence)
        # A side call that hangs costs the agent nothing while its other calls are answered.
        waited = awake_time() - max(reply.last_output, self._last_heard)
        if reply.pieces:
            self._last_heard = max(self._last_heard, reply.last_output)
        self._waited_in_vain = self._waited_in_vain + waited if is_cancelled else 0.0
        if self._is_tested and self._drawn and hash(tuple(request.messages)) in self._drawn:
            self._channel.send(events.IncidentNoted("redrawn"))
        if discarded and is_cancelled and self._is_tested and self._channel.stop.is_flipped:
            self._keep_partial(reply.message(), discarded)
        elif discarded:
            self._channel.send(events.ReplyDiscarded(self.role.name, discarded))
            self._drawn.add(hash(tuple(request.messages)))

    def _keep_partial(self, message: Message, usage: Usage) -> None:
        """Record a reply that the user has cut short, as one that the token cap had cut."""
        usage = replace(usage, discarded_calls=0, discarded_tokens=0)
        thinks = (
            self.client.writer.dialect.thinks and self.sampling.get("reasoning_effort") != "none"
        )
        cut = read_reply(message, "length", usage, tools=(), thinks=thinks, reports_usage=False)
        self._conversation.add_reply(cut)

    def on_answered(self, replica: Replica, reply: ReplyBuilder) -> None:
        if self._is_tested:
            self._sources.append((replica, reply.fingerprint))

    def on_failure(self, failure: Failure) -> None:
        self._channel.send(events.NoteAdded(self.role.name, failure.message))

    def on_limits(self, limits: Limits) -> None:
        if self._is_tested and limits != self._limits:
            self._limits = limits
            self._channel.send(events.DeviationsNoted(self.role.deviations(limits)))

    def on_deviations(self, deviations: Sequence[Deviation]) -> None:
        if self._is_tested:  # `on_limits` holds the sampling to the row's, whoever the caller is.
            others = (it for it in deviations if it.setting not in self.role.protocol)
            found = [replace(it, kind="endpoint") for it in others]
        else:
            found = [it.of_judge(self.name) for it in deviations]
        if not self._noted.issuperset(found):
            self._noted.update(found)
            self._channel.send(events.DeviationsNoted(found))


class Conversation:
    """Records only what is new in each request, since each repeats the conversation so far."""

    def __init__(self, role: str, channel: Channel) -> None:
        self._role, self._channel = role, channel
        self._recorded: Counter[int] = Counter()
        self._call_ids: set[str] = set()
        self._places: dict[int, int] = {}
        """Where in the transcript each message first is."""
        self._last_request: tuple[list[Message], Counter[int]] = [], Counter()
        """Its messages and their counts. The next one mostly begins with them."""
        self.length, self.last_reply = 0, ""
        self.has_begun = self.has_reply = False
        self.main = MainThread()

    def start_again(self) -> None:
        """Record the next request whole, even if it opens as an earlier one did."""
        self._recorded.clear()
        self._places.clear()
        self.main = MainThread()
        self._last_request = [], Counter()

    def go_on_from(self, recorded: Sequence[Message], step_start: int) -> None:
        """Take over the transcript of an earlier command."""
        for message in recorded[:step_start]:
            self._note(message)
        self.start_again()
        for message in recorded[step_start:]:
            self._note(message)

    def add(self, message: Message, usage: Usage | None = None) -> None:
        self.has_begun = True
        self._channel.send(events.MessageAdded(self._role, message, usage))
        self._note(message)  # Only now, so that no checkpoint points at what a full disk refused.

    def _note(self, message: Message) -> None:
        self._recorded[identity := _identity(message)] += 1
        self._places.setdefault(identity, self.length)
        self._call_ids.update(call.id for call in message.tool_calls)
        self.length += 1
        if message.role == "assistant":
            self.last_reply, self.has_reply = message.visible_text, True

    def spans_of(self, messages: Sequence[Message]) -> tuple[Span, ...]:
        """The slices of the transcript that make up these messages. New ones are recorded."""
        self.add_new(messages)
        spans: list[Span] = []
        for place in (self._places[_identity(it)] for it in messages):
            first = spans.pop()[0] if spans and spans[-1][1] == place else place
            spans.append((first, place + 1))
        return tuple(spans)

    def add_new(self, messages: Sequence[Message]) -> None:
        self.has_begun = True
        (known, occurrences), self._last_request = self._last_request, ([], Counter())
        given = list(messages)
        if given[: len(known)] != known:
            known, occurrences = [], Counter()
        for message in given[len(known) :]:
            occurrences[identity := _identity(message)] += 1
            if occurrences[identity] > self._recorded[identity]:
                self.add(message)
        if self.has_reply:  # A single turn's images need not stay while it is graded.
            self._last_request = given, occurrences

    def add_reply(self, completion: Completion) -> Completion:
        """Record a reply, renaming repeated tool ids: Claude Code would drop those turns."""
        if calls := completion.message.tool_calls:
            message = replace(completion.message, tool_calls=tuple(map(self._unique, calls)))
            completion = replace(completion, message=message)
        self.add(completion.message, completion.usage)
        return completion

    def _unique(self, call: ToolCall) -> ToolCall:
        others = (f"{call.id}_{number}" for number in itertools.count(len(self._call_ids)))
        id = next(id for id in itertools.chain([call.id], others) if id not in self._call_ids)
        self._call_ids.add(id)
        return replace(call, id=id)


def _identity(message: Message) -> int:
    """Know a call by its id, since programs reword the calls that they replay."""
    return hash(message.tool_calls[0].id if message.tool_calls else message)
