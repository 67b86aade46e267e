import shutil

import pytest

from evalkit.diagnosis.terms import OF_SANDBOX
from tests.doctor.deployment import WINDOW
from tests.support.engine import engines

engine = pytest.fixture(engines)


@pytest.fixture
def doctor(cli, engine):
    """Runs `evalkit doctor --json` on a script, a server or a URL. Gives the checks by id."""
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")

    def run(
        target,
        *arguments,
        status=0,
        window=WINDOW,
        sandbox="bubblewrap",
        tries_needs=False,
        **variables,
    ):
        if callable(target):
            target = engine(target, models=[{"id": "kimi-k3.1-pro", "max_model_len": window}])
        flags = ["--base-url", getattr(target, "url", target), *arguments]
        flags += ["--sandbox", sandbox] if sandbox else []
        flags += [] if tries_needs else ["--skip", ",".join(OF_SANDBOX[1:])]  # They take seconds.
        report = cli("doctor", "--json", *flags, status=status, **variables).json
        assert (report["fit"] is False) == (status == 1)
        assert status != 3 or report["fit"] is None
        return {check["id"]: check for check in report["checks"]}

    return run
