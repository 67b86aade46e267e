"""Lends a judge to a task's own programs, which expect a provider's key."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from evalkit.core.context import Model
from evalkit.core.errors import SandboxError, SandboxWrecked
from evalkit.core.sandbox import Sandbox
from evalkit.core.task import JUDGE_URLS
from evalkit.gateway.guest import Guest
from evalkit.gateway.server import open_gateway

_CODEX_CONFIG = "/etc/codex/config.toml"
_ORIGINAL = f"{_CODEX_CONFIG}.original"
_MARK = "# Written by evalkit while it lends a judge."
_PUT_BACK = f"""grep -sqF '{_MARK}' {_CODEX_CONFIG} && rm {_CODEX_CONFIG}
[ -e {_CODEX_CONFIG} ] || mv {_ORIGINAL} {_CODEX_CONFIG} || rmdir /etc/codex"""


@asynccontextmanager
async def lend_judge(
    judge: Model, sandbox: Sandbox, keys: Sequence[str]
) -> AsyncIterator[tuple[Guest, dict[str, str]]]:
    """Serve `judge` inside the sandbox, and give the variables that lead to it.

    Each of `keys` holds a token, which ends when the context is left.
    """
    async with open_gateway(sandbox) as gateway:
        # Judges that are Codex agents ask for a web search that they can do without.
        guest = gateway.admit(judge, drops_server_tools=True)
        urls = {name: gateway.url + path for name, path in JUDGE_URLS.items()}
        async with _redirect_codex(sandbox, urls["OPENAI_BASE_URL"]):
            yield guest, urls | dict.fromkeys(keys, guest.token)


@asynccontextmanager
async def _redirect_codex(sandbox: Sandbox, url: str) -> AsyncIterator[None]:
    """Put `url` in Codex's system-wide configuration, and restore the image's own afterwards.

    Codex ignores OPENAI_BASE_URL, and tests give it a home of their own. This file is read whatever
    the user and the environment are. It ranks below all others, so a Codex that is given another
    provider or URL, as the agent is, keeps it. The file holds no token.
    """
    # A failure is passed over: where /etc is read-only, all other programs still have their judge.
    # A checkpoint may have brought back the file of an earlier loan, which is not the original.
    await sandbox.administer(
        f"""{_PUT_BACK}
        umask 022 && mkdir -p /etc/codex || exit
        if [ -e {_CODEX_CONFIG} ]; then mv {_CODEX_CONFIG} {_ORIGINAL} || exit; fi
        {{
            echo '{_MARK}'
            echo 'openai_base_url = "{url}"'
            grep -sv '^[[:space:]]*openai_base_url[[:space:]]*=' {_ORIGINAL}
        }} > {_CODEX_CONFIG}"""
    )
    try:
        yield
    finally:
        # A broken sandbox must not hide the outcome of the work that broke it.
        with suppress(SandboxError, SandboxWrecked):
            await sandbox.administer(_PUT_BACK)
