"""What the tests of several front ends ask of evalkit."""

from tests.doctor.thorough import only
from tests.support.tasks import write_task

STEPS = ("echo 20 > /tmp/first", "expr $(cat /tmp/first) + 22 > /tmp/done")
THOUGHTS = ["thought 0", "thought 1"]
"""Those of the turns that take the steps."""


def run(cli, benchmark, url, *flags, **details):
    return cli.run(benchmark, None, "--base-url", url, *flags, **details)


def two_step_task(cli):
    return write_task(cli, "add", "grep -qx 42 /tmp/done")


def examine(cli, url, names, *flags, status=0):
    """The doctor's findings by name, with no other checks than these."""
    report = cli("doctor", "--base-url", url, "--json", *only(*names), *flags, status=status).json
    return {check["id"]: check for check in report["checks"]}


def deviations(row):
    return {each["setting"]: each["actual"] for each in row["deviations"]}
