"""`make nightly`: turns the NIGHTLY_* variables into a command of `evalkit nightly`."""

import argparse
import os
import shlex
import sys
from pathlib import Path

from evalkit.endpoint.address import without_keys


def main() -> None:
    nights = Path(_setting("RUNS", "results/runs/nightly"))
    doctor = _setting("DOCTOR")
    words = [
        "nightly",
        *_words("RUN", "--suite smoke"),
        *_terms(_words("COMPARE")),
        *(["--doctor-options", doctor] if doctor else ["--doctor"]),
        *("--baseline", str(nights / "baseline"), "--output", str(nights)),
        *("--report", _setting("REPORT", "results/runs/report"), "--yes"),
    ]
    print(f"$ evalkit {shlex.join(map(without_keys, words))}", file=sys.stderr, flush=True)
    os.execv(sys.executable, [sys.executable, "-m", "evalkit", *words])


def _setting(name: str, default: str = "") -> str:
    return os.environ.get(f"NIGHTLY_{name}") or default


def _words(name: str, default: str = "") -> list[str]:
    try:
        return shlex.split(_setting(name, default))
    except ValueError:
        raise SystemExit(f"NIGHTLY_{name} has a quote that is not closed. Close it.") from None


def _terms(of_compare: list[str]) -> list[str]:
    """Options of `compare` as `nightly` takes them, where -b and -x choose what is measured."""
    parser = argparse.ArgumentParser("NIGHTLY_COMPARE", add_help=False, allow_abbrev=False)
    parser.add_argument("-b", "--benchmark", action="append", default=[])
    parser.add_argument("-x", "--exclude", action="append", default=[])
    parser.add_argument("--format")  # The reports have their own.
    rows, others = parser.parse_known_args(of_compare)
    return [
        *(f"--compare={id}" for id in rows.benchmark),
        *(f"--no-compare={id}" for id in rows.exclude),
        *others,
    ]


if __name__ == "__main__":
    main()
