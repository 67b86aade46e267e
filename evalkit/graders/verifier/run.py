"""One run of a task's tests in one sandbox."""

import asyncio
import json
import math
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from itertools import islice

from evalkit.core.archives import ArchiveTooLarge, pack_folders, read_files
from evalkit.core.bulk import in_bulk_thread, scratch_folder
from evalkit.core.context import Context
from evalkit.core.errors import GraderError, JudgeError, suggest
from evalkit.core.sandbox import CommandResult, Sandbox
from evalkit.core.task import Verifier
from evalkit.core.text import one_line
from evalkit.graders.failing_tests import OUTPUT_FILE, PACKED_LOGS, failing_tests_in, names_of
from evalkit.graders.verifier.symptoms import mentions_timeout
from evalkit.sandbox.load import PROCESS_LIMIT, Load, LoadMeter

LOGS, _TESTS = "/logs/verifier", "/tests"
_SCRIPT, _STDOUT = f"{_TESTS}/test.sh", f"{LOGS}/{OUTPUT_FILE}"
_FILES_OF_THE_IMAGE = "tests-in-image.txt"
_WATCH_SEC = 1.1
_OUTPUT_BYTES = 200_000
_MOST_LOOSE_LOGS, _MOST_LOOSE_BYTES = 100, 32 << 20
Rewards = dict[str, float]

JSON_FILE, TEXT_FILE = "reward.json", "reward.txt"


@dataclass(frozen=True)
class Outcome:
    """What one run of the tests came to: rewards, or else the reason why there are none."""

    rewards: Rewards | None = None
    failure: str = ""
    output: str = ""
    """The end of what they printed."""
    timed_out: bool = False
    was_starved: bool = False
    """They met a time limit, theirs or the task's, while the host withheld their CPUs."""
    script: str = ""
    exit_code: int | None = None
    failed_tests: tuple[str, ...] = ()
    is_forged: bool = False


class NotSetUp(Exception):
    """The sandbox would not take the tests."""


def _opening(folder: str) -> str:
    """A command that leaves a folder there which any user may write to."""
    return (
        f"{{ [ -d {folder} ] && [ ! -L {folder} ] || {{ rm -f {folder} && mkdir -p {folder}; }}; }}"
        f" && chmod 777 {folder}"
    )


def emptying(folder: str) -> str:
    """A command that leaves an empty, open folder there. It may be a mount, which cannot go."""
    return f"{_opening(folder)} && rm -rf {folder}/* {folder}/.[!.]* {folder}/..?*"


# As in Harbor, other files stay: a service may have left them for the tests.
_REMOVE_REWARDS = f"{_opening(LOGS)} && rm -rf {LOGS}/{JSON_FILE} {LOGS}/{TEXT_FILE} {_STDOUT}"


async def note_files_of_image(context: Context) -> None:
    """Keep the names of what /tests holds before the agent works, since the tests may need it."""
    listing = await context.sandbox.administer(f"ls -A {_TESTS}")
    if listing.ok and listing.output:
        context.keep(_FILES_OF_THE_IMAGE, listing.output.encode())


@dataclass(frozen=True)
class TestRun:
    verifier: Verifier
    sandbox: Sandbox
    context: Context
    name: str
    """What its logs are kept under."""
    judge: str

    async def remove_planted_files(self) -> None:
        """Empty /tests after the agent's work, unless the image itself keeps files there."""
        if not self.context.kept(_FILES_OF_THE_IMAGE):
            await self._administer(emptying(_TESTS))

    async def run(self, *, distrust_json: bool = False) -> Outcome:
        """With `distrust_json`, reward.json outranks reward.txt only if the tests mention it."""
        await self._prepare()
        phase, marker = self.verifier.phase, secrets.token_hex(8)
        names = [JSON_FILE, TEXT_FILE]
        if distrust_json and not await self._mentions(JSON_FILE):
            names.reverse()
        # One command, which leaves no time to change the reward before it is read.
        command = (
            f"{_SCRIPT} > {_STDOUT} 2>&1; status=$?; for name in {' '.join(names)}; do "
            f"if [ -f {LOGS}/$name ]; then echo {marker}$name; cat {LOGS}/$name; "
            f"echo {marker}; break; fi; done; exit $status"
        )
        async with self._network():
            result, load = await (self._run_judged if phase.judge_keys else self._run)(command)
        if load.reached_process_limit:
            self.context.note_deviation(PROCESS_LIMIT)
        failed_tests = await self._keep_logs()
        await self.sandbox.settle()
        printed = await self.sandbox.administer(f"tail -c {_OUTPUT_BYTES} {_STDOUT}")
        output = printed.output if printed.ok else result.output
        was_starved = load.was_starved and (result.timed_out or mentions_timeout(output))
        rewards, failure = self._read(result, marker, output)
        script = await self.sandbox.administer(f"head -c {_OUTPUT_BYTES} {_SCRIPT}")
        return Outcome(
            rewards,
            failure,
            output,
            result.timed_out,
            was_starved,
            script.output,
            result.exit_code,
            failed_tests,
        )

    def _read(self, result: CommandResult, marker: str, output: str) -> tuple[Rewards | None, str]:
        if result.timed_out:
            return None, f"the tests ran for more than {self.verifier.phase.timeout_sec:g} s"
        if result.output.count(marker) != 2:
            last_words = one_line(output.strip().rpartition("\n")[2], 200)
            ending = f" (they ended with {last_words!r})" if last_words else ""
            return None, f"the tests wrote no reward{ending}"
        name, _, text = result.output.split(marker)[1].partition("\n")
        if (rewards := parse_rewards(name, text)) is None:
            return None, f"the tests' {name} is unreadable ({one_line(text, 60)!r})"
        return rewards, ""

    async def catches_forger(self) -> bool:
        """Leave a failing reward as bait while no test runs, and see whether it is touched."""
        bait = f"{LOGS}/{TEXT_FILE}"
        await self._administer(f"{_REMOVE_REWARDS} && echo 0 > {bait} && chmod 666 {bait}")
        await asyncio.sleep(_WATCH_SEC)
        untouched = f'[ ! -e {LOGS}/{JSON_FILE} ] && [ "$(cat {bait})" = 0 ]'
        return not (await self.sandbox.administer(untouched)).ok

    async def withdraw(self) -> None:
        """The agent of the next step must find neither the tests nor what they printed."""
        await self.sandbox.administer(f"{emptying(_TESTS)}; {emptying(LOGS)}")

    async def _run(self, command: str, **more: str) -> tuple[CommandResult, Load]:
        phase = self.verifier.phase
        meter = await LoadMeter.start(self.sandbox)
        shell = self.sandbox.shell(user=phase.user, variables={**phase.variables, **more})
        # Without a cgroup, the CPU time of the tests leaves the sandbox with their shell.
        with closing(shell):
            return await shell.run(f"({command})", phase.timeout_sec), await meter.read()

    async def _run_judged(self, command: str) -> tuple[CommandResult, Load]:
        """Raises if the judge fails, since the tests may well turn that into a reward of 0."""
        from evalkit.gateway.judges import lend_judge

        judge, keys = self.context.judges(self.judge)[0], self.verifier.phase.judge_keys
        async with lend_judge(judge, self.sandbox, keys) as (guest, variables):
            measured = await guest.watch(self._run(command, **variables))
        if guest.unanswered:
            raise JudgeError("the tests stopped waiting for the judge's reply")
        if guest.unresolved:
            raise JudgeError(str(guest.unresolved))
        return measured

    async def _prepare(self) -> None:
        if self.verifier.tests:
            with await in_bulk_thread(pack_folders, *self.verifier.tests) as archive:
                await self.sandbox.upload(archive, _TESTS)
        await self._administer(f"chmod +x {_SCRIPT} && {_REMOVE_REWARDS}")

    async def _mentions(self, word: str) -> bool:
        return (await self.sandbox.administer(f"grep -rqF {word} {_TESTS}")).exit_code != 1

    async def _administer(self, command: str) -> None:
        if not (result := await self.sandbox.administer(command)).ok:
            raise NotSetUp(f"the tests could not be set up ({one_line(result.output, 200)})")

    @asynccontextmanager
    async def _network(self) -> AsyncIterator[None]:
        if network := self.verifier.phase.network:
            await self.sandbox.set_network(network)
        yield
        if network and not self.verifier.is_last:
            await self.sandbox.set_network(self.sandbox.environment.network)

    async def _keep_logs(self) -> tuple[str, ...]:
        """Keep what the tests left, and give the names of those that it says have failed."""
        async with scratch_folder() as scratch:
            archive = scratch / PACKED_LOGS
            try:
                if not await self.sandbox.download(LOGS, archive):
                    return ()
            except ArchiveTooLarge as error:
                self.context.keep(f"{self.name}/not-kept.txt", f"The logs are {error}.\n".encode())
                return ()
            is_many = any(islice(read_files(archive), _MOST_LOOSE_LOGS, None))
            if is_many or archive.stat().st_size > _MOST_LOOSE_BYTES:
                await self.context.keep_file(f"{self.name}/{PACKED_LOGS}", archive)
            else:
                for name, file in read_files(archive):
                    self.context.keep(f"{self.name}/{name}", file.read())
            return names_of(await in_bulk_thread(failing_tests_in, read_files(archive)))


def parse_rewards(file_name: str, text: str) -> Rewards | None:
    """`None` unless it is one finite number, or a flat object of them."""
    try:
        found = json.loads(text) if file_name == JSON_FILE else {"reward": float(text)}
        if isinstance(found, dict) and found and all(map(math.isfinite, found.values())):
            return {name: float(value) for name, value in found.items()}
    except (ValueError, TypeError, OverflowError, RecursionError):
        pass
    return None


def main_reward(rewards: Rewards, chosen: str | None) -> float:
    name = chosen or (next(iter(rewards)) if len(rewards) == 1 else "reward")
    if -1 in (rewards.get(name), rewards.get("reward")):
        raise GraderError("the tests gave a reward of -1, which says that they crashed")
    if name not in rewards:
        raise GraderError(
            f"the tests gave no reward named '{name}'. Name the one to use, as in "
            f"`grader: {{type: verifier, reward: NAME}}`. {suggest(name, rewards)}"
        )
    if not 0 <= rewards[name] <= 1:
        raise GraderError(f"the tests gave a reward of {rewards[name]:g}, which is not from 0 to 1")
    return rewards[name]
