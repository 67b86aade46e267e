"""A key is in no output, wherever it was given and however a server repeats it."""

import subprocess
import sys
from urllib.parse import quote

import pytest

from tests.support.cli import ROOT, right
from tests.support.server import Refusal, Reply

# Every key holds this, so that a part of one is found too.
MARK = "Canary"
PLAIN, ODD = f"sk-{MARK}0123456789abcdef", f"{MARK}/0123+4567@89=="
IN_A_URL = {
    "password": lambda url: url.replace("//", f"//me:{quote(ODD, safe='')}@"),
    "short password": lambda url: url.replace("//", f"//me:{MARK}@"),
    "user": lambda url: url.replace("//", f"//{PLAIN}:x@"),
    "query": lambda url: f"{url}?api-version=1&code={quote(ODD, safe='')}",
    "path": lambda url: url.replace("/v1", f"/{MARK}0123456789.abcdef0123456789abcdef/v1"),
}


def printed(*results):
    return "".join(result.out + result.err for result in results)


@pytest.mark.parametrize("place", IN_A_URL)
def test_a_key_in_any_of_several_urls(cli, serve, place):
    first, second, judge = (serve(lambda _: Refusal(503)).url for _ in range(3))
    keyed = IN_A_URL[place]
    urls = ("--base-url", first, f"--base-url={keyed(second)}")
    urls += ("--judge-model", "idle", "--judge-base-url", keyed(judge).replace(MARK, MARK + "2"))
    ran = cli.run(cli.sums(4), None, *urls, "--retries", 0, "--trial-retries", 0, status=3)
    assert f"--base-url {first} " in ran.err.partition("To resume: ")[2]
    said = printed(
        ran,
        cli("run", "--suite", "sums.yaml", *urls, "--dry-run"),
        cli("run", "--suite", "sums.yaml", *urls, "--dry-run", "--json"),
        cli("run", "--suite", "sums.yaml", "--base-url", first, keyed(second), status=2),
    )
    assert MARK not in said + cli.stored_bytes().decode(errors="replace")


def test_a_key_that_the_server_repeats(cli, serve):
    """Reported elsewhere: the key is written to logs.

    https://github.com/OpenHands/OpenHands/pull/4108
    """

    def echoing(asked):
        key = asked.headers["Authorization"].split()[1]
        said = [key, quote(key, safe=""), "x" * 284 + key, "x" * 184 + key][asked.number % 4]
        return Reply(f"{key} Answer: 1", reasoning=key) if asked.number < 2 else Refusal(500, said)

    server, key = serve(echoing), {"EVALKIT_API_KEY": ODD}
    cli.write("evalkit.yaml", {"sandbox": {"backend": "bubblewrap"}})
    cli.run(cli.sums(6), serve(right), "-o", "before")
    ran = cli.run("sums.yaml", server, "--retries", 0, "--trial-retries", 0, status=3, **key)
    assert b"[redacted]" in cli.stored_bytes()
    server.script = lambda asked: Refusal(401, f"Bad key {asked.headers['Authorization']}")
    in_url = IN_A_URL["path"](server.url)
    said = printed(
        ran,
        cli("doctor", "--base-url", server.url, status=1, **key),
        cli("doctor", "--base-url", server.url, "--json", status=1, **key),
        cli("doctor", "--base-url", in_url, "--json", status=1),
        cli("compare", "before", "run", status=None),
        cli("export", "run"),
        cli("view", "run", "-o", "site"),
    )
    stored = cli.stored_bytes() + cli.stored_bytes("site")
    assert MARK not in said + stored.decode(errors="replace")


def test_a_key_in_the_options_of_the_nightly_job(cli, serve):
    server = serve(lambda asked: right(asked) if " + 1" in asked.prompt else "A probe.")
    url = f"--base-url {IN_A_URL['query'](server.url)}"
    settings = {
        "EVALKIT_SANDBOX": "bubblewrap",
        "NIGHTLY_DOCTOR": url,
        "NIGHTLY_RUN": f"--suite {cli.sums(1)} {url}",
    }
    job = subprocess.run(
        [sys.executable, ROOT / "scripts/nightly.py"],
        cwd=cli.folder,
        env=cli.variables | settings,
        capture_output=True,
        text=True,
    )
    assert job.returncode == 0 and "$ evalkit nightly" in job.stderr
    stored = cli.stored_bytes("results").decode(errors="replace")
    assert MARK not in job.stdout + job.stderr + stored
