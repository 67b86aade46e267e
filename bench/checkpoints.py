"""What checkpoints cost, in a trial's time, on the disk and at a stop."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from bench.bench import Bench
from evalkit.store.activity import read_activity

_GIGABYTE = 10**9


def cost(bench: Bench, image: str) -> None:
    """Replies take half a second, so that a checkpoint has far less of a wait to hide in."""
    for harness in ("tool-loop", "claude-code"):
        bench.questions(1, harness=harness, sandbox={"image": image})
        without = bench.run("paced-200", "--checkpoint-every", "off").seconds
        seconds = bench.run("paced-200", "--checkpoint-every", f"{without / 11:.1f}").seconds
        what = (
            f"Time that {_taken(bench, 10)} checkpoints add to 200 steps of {harness} "
            f"({without:.0f} s)"
        )
        bench.report(what, 100 * (seconds / without - 1), 2, "%")
    bench.questions(1, harness="tool-loop", sandbox={"image": image})
    written = _bytes_written(bench, "hoard-24", "--checkpoint-every", "0.5")
    what = f"Written by {_taken(bench, 10)} checkpoints of a sandbox with 1 GB of unchanged work"
    if written < _GIGABYTE:
        sys.exit("The gigabyte was not saved.")
    bench.report(what, written / _GIGABYTE, 1.01, "GB")


def stopping(bench: Bench, image: str) -> None:
    """CI runners kill a job about ten seconds after they signal it."""
    for harness, agents in (("tool-loop", 1), ("claude-code", 1), ("tool-loop", 16)):
        bench.questions(agents, harness=harness, sandbox={"image": image, "cpus": 0.1})
        folder = bench.folder / f"stopped-{harness}-{agents}"
        where = ["--base-url", bench.url, "-m", "paced-200", "-o", folder.name]
        argv = [sys.executable, "-m", "evalkit", "run", "--suite", "questions.yaml", *where]
        with subprocess.Popen(argv, cwd=bench.folder, stderr=subprocess.PIPE, text=True) as run:
            while run.poll() is None and not _all_at_work(folder, agents):
                time.sleep(0.2)
            run.terminate()
            signalled = time.perf_counter()
            said = run.communicate()[1]
        if f"Saved {agents} " not in said:
            sys.exit(f"The agents were not saved:\n{said}")
        what = f"Time from SIGTERM to the exit, with {agents} of {harness} to save"
        bench.report(what, time.perf_counter() - signalled, 10, "s")


def _all_at_work(folder: Path, agents: int) -> bool:
    activity = read_activity(folder)
    return bool(activity and sum(it.steps >= 3 for it in activity.running) == agents)


def _taken(bench: Bench, fewest: int) -> int:
    taken = (bench.last_run / "trials.jsonl").read_text().count('{"kind":"saved"')
    if taken < fewest:
        sys.exit(f"Only {taken} checkpoints were taken.")
    return taken


def _bytes_written(bench: Bench, *arguments: str) -> int:
    """Over all the files that a run's checkpoints have had at any time."""
    sizes: dict[str, int] = {}
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(bench.run, *arguments)
        while not running.done():
            for path in bench.last_run.glob("checkpoints/*/*"):
                with suppress(FileNotFoundError):
                    sizes[path.name] = path.stat().st_size
            time.sleep(0.05)
        running.result()
    return sum(sizes.values())
