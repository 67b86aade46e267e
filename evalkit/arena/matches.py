"""Plays matches, and keeps each in `matches.jsonl`, so that none is paid for twice."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import msgspec

from evalkit.arena.pairings import Pairing
from evalkit.core.digest import digest_value
from evalkit.core.errors import ContentFiltered, ContextOverflow, TrialError, UsageError
from evalkit.core.messages import Content, Usage
from evalkit.core.results import Deviation
from evalkit.core.text import one_line, quoted
from evalkit.endpoint.model import Clients, ModelAdapter, Role
from evalkit.graders.judged import AS_DATA, asking_for
from evalkit.graders.verdicts import agreed_object, ask
from evalkit.store.disk import LineLog, locked, read_lines

_log = logging.getLogger("evalkit")
_SHARES = {"A": 1.0, "B": 0.0, "tie": 0.5}
_OPENING = (
    "Two professionals did the same task. Decide whose work its requester would prefer, for being "
    "correct, complete, useful and well presented. Neither length nor order is a merit."
)


class Match(msgspec.Struct):
    id: str
    row: str
    task: str
    repeat: int
    first: str
    second: str
    share: float
    """The first's: 1 for a win, and a half for a tie."""
    judge: str
    reasoning: str
    usage: Usage
    deviations: list[str] = []
    """The settings of the judge's that its provider has not obeyed."""


class _Judge(ModelAdapter):
    deviations: Sequence[Deviation] = ()

    def on_deviations(self, deviations: Sequence[Deviation]) -> None:
        self.deviations = [it.of_judge(self.name) for it in deviations]


@contextmanager
def open_matches(folder: Path, clients: Clients) -> Iterator["Matches"]:
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(folder / ".lock"))
        except OSError as error:
            raise UsageError(f"Cannot use {folder} for the matches: {error.strerror}.") from None
        path = folder / "matches.jsonl"
        yield Matches(path, stack.enter_context(closing(LineLog(path))), clients)


class Matches:
    def __init__(self, path: Path, log: LineLog, clients: Clients) -> None:
        self._log, self._clients, self._played = log, clients, dict[str, Match]()
        for _, line in read_lines(path):
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                match = msgspec.json.decode(line, type=Match)
                self._played[match.id] = match

    async def play(self, pairing: Pairing, panel: Sequence[Role], reveal: bool) -> Match | None:
        """Have a pairing judged, or give `None`. One member of the panel judges all of a task."""
        key, sides = pairing.key, (pairing.first, pairing.second)
        role = panel[int(digest_value(key.task), 16) % len(panel)]
        id = digest_value([key, [(s.label, s.trial.try_id) for s in sides], role.fingerprint()])
        if id not in self._played:
            judge = _Judge(role, self._clients.of(role))
            judge.is_confidential = not reveal
            try:
                share, reasoning = await ask(judge, _prompt(pairing), _read_preference)
            except (TrialError, ContextOverflow, ContentFiltered) as error:
                _log.warning(
                    f"{one_line(f'{key.row}/{key.task}')}: {one_line(error.text(reveal=reveal))}"
                )
                return None
            names = (key.row, key.task, key.repeat, pairing.first.label, pairing.second.label)
            noted = list(map(str, judge.deviations))
            self._played[id] = Match(id, *names, share, judge.name, reasoning, judge.usage, noted)
            self._log.append(msgspec.json.encode(self._played[id]))
        return self._played[id]


def _prompt(pairing: Pairing) -> Content:
    return (
        f"{_OPENING}\n\n{AS_DATA} Pictures of a file's pages follow its text.",
        f"Task: {quoted(pairing.question)}",
        "Work A:",
        *pairing.first.work(),
        "Work B:",
        *pairing.second.work(),
        asking_for("better", '"A", "B" or "tie"'),
    )


def _read_preference(reply: str) -> tuple[float, str] | None:
    found = agreed_object(reply, "better")
    if found is None or str(found["better"]) not in _SHARES:
        return None
    return _SHARES[found["better"]], str(found.get("reasoning", ""))
