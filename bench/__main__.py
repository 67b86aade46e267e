"""`make bench`: every speed target. Name parts to run only those. Exits with 1 on a miss."""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from bench import checkpoints, graders, harbor, lending, peers, resuming, streams, viewer
from bench.bench import Bench

_IMAGE = "evalkit-test/base"


def questions(bench: Bench) -> None:
    bench.questions(2000)
    few = sorted((bench.run("instant", "-n", 64) for _ in range(3)), key=lambda it: it.seconds)[1]
    for name, peer, share in (("lm-eval", peers.lm_eval, 1 / 4.4), ("Inspect", peers.inspect, 0.1)):
        theirs = peer(bench, 2000, 64)
        what = (
            f"Time for 2,000 questions ({few.seconds:.1f} s), "
            f"relative to {name}'s ({theirs.seconds:.1f} s)"
        )
        bench.report(what, few.seconds / theirs.seconds, share)
    bench.report("Peak memory for 2,000 questions", few.megabytes, 150, "MB")
    bench.questions(20_000)
    many = bench.run("instant", "-n", 64)
    what = f"Time per question for 20,000 ({many.seconds:.1f} s in all), relative to that for 2,000"
    bench.report(what, many.seconds / 10 / few.seconds, 1)
    bench.report("Peak memory for 20,000 questions", many.megabytes, 200, "MB")


def busy(bench: Bench) -> None:
    bench.questions(10_000)
    bench.requests()
    bench.run("wait-2", "-n", 512)
    starts, ends = zip(*bench.requests(), strict=True)
    used = (sum(ends) - sum(starts)) / (512 * (max(ends) - min(starts)))
    what = "Share of the time that the server is idle, with 10,000 trials and 512 in flight"
    bench.report(what, 100 - 100 * used, 5, "%")


def loops(bench: Bench) -> None:
    for harness in ("tool-loop", "claude-code"):
        bench.questions(1, harness=harness, sandbox={"image": _IMAGE})
        sizes = []
        for steps in (250, 500):
            bench.requests()
            bench.run(f"loop-{steps}")
            if len(bench.requests()) < steps:
                sys.exit(f"{harness} did not take {steps} steps.")
            sizes.append(sum(it.stat().st_size for it in bench.last_run.rglob("*") if it.is_file()))
        what = f"Stored size of 500 steps of {harness} ({sizes[1] / 1e6:.2f} MB), relative to 250"
        bench.report(what, sizes[1] / sizes[0], 2.1)


def saving(bench: Bench) -> None:
    checkpoints.cost(bench, _IMAGE)


def stopping(bench: Bench) -> None:
    checkpoints.stopping(bench, _IMAGE)


def commands(bench: Bench) -> None:
    for command, most in (("--help", 0.3), ("list", 0.5)):
        seconds = median(bench.evalkit(command).seconds for _ in range(5))
        bench.report(f"Time for evalkit {command}", seconds, most, "s")


def large(bench: Bench) -> None:
    resuming.speed(bench, _IMAGE)


def viewing(bench: Bench) -> None:
    viewer.speed(bench, _IMAGE)


def sandboxes(bench: Bench) -> None:
    harbor.speed(bench, _IMAGE)


def agents(bench: Bench) -> None:
    lending.speed(bench, _IMAGE)


def grading(bench: Bench) -> None:
    graders.speed(bench)


def main() -> int:
    measures = (
        questions,
        busy,
        streams.chunks,
        streams.delay,
        streams.memory,
        streams.history,
        loops,
        saving,
        stopping,
        commands,
        large,
        viewing,
        grading,
        sandboxes,
        agents,
    )
    parts = {it.__name__: it for it in measures}
    if not parts.keys() >= {*sys.argv[1:]}:
        sys.exit(f"The parts are: {', '.join(parts)}.")
    serving = [sys.executable, "-m", "bench.server"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(serving, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            assert server.stdout
            bench = Bench(Path(folder), server.stdout.readline().strip())
            for name in sys.argv[1:] or parts:
                parts[name](bench)
        finally:
            server.kill()
    return bool(bench.missed)


sys.exit(main())
