"""What a runner gets of the host's variables, and of the file in which it keeps its secrets."""

import io
import json
import os
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from evalkit.core.errors import UnmetNeed, UsageError
from evalkit.core.processes import plain_variables
from evalkit.core.secrets import CREDENTIAL_NAME, conceal, redact_bytes
from evalkit.core.text import read_text

_SHORTEST_SECRET = 8


@dataclass(frozen=True)
class HostVariables:
    """The variables for a runner's process. They are read when needed, so no plan holds them."""

    given: dict[str, str]
    missing: list[str]
    private: dict[str, str]
    """The values that must not be shown."""

    @classmethod
    def read(
        cls,
        needed: Collection[str],
        secret_file: Path | None,
        withheld: Collection[str],
        public: Collection[str],
    ) -> "HostVariables":
        """Take what is `needed` from the host, or else from the file, and the rest of the file.

        `withheld` and `public` hold patterns for names. Raises `UnmetNeed`.
        """
        stored = _read_dotenv(secret_file) if secret_file else {}
        # A shell that sources a file from Windows keeps its carriage returns.
        named = {name: os.environ.get(name, "").strip() or stored.get(name, "") for name in needed}
        private = {name: it for name, it in (stored | named).items() if not _matches(name, public)}
        for name, value in private.items():
            # Concealing also changes the model's replies, so a mere setting is left alone.
            if name in named or CREDENTIAL_NAME.search(name):
                for key in (value, *value.split(";")):  # Some runners rotate a list of keys.
                    conceal(key)
        passed = {name: it for name, it in stored.items() if not _matches(name, withheld)}
        missing = [name for name, value in named.items() if not value]
        given = passed | plain_variables() | {name: it for name, it in named.items() if it}
        return cls(given, missing, private)

    def scrub(self, printed: bytes) -> bytes:
        """Remove every private value from what the runner wrote, whatever its name."""
        printed = redact_bytes(printed)
        for name, value in self.private.items():
            if len(value) >= _SHORTEST_SECRET:
                # JSON and Python escape line breaks, as of a private key, and quotes.
                for spelling in (value, json.dumps(value)[1:-1], repr(value)[1:-1]):
                    printed = printed.replace(os.fsencode(spelling), f"${name}".encode())
        return printed


def _read_dotenv(file: Path) -> dict[str, str]:
    from dotenv import dotenv_values

    try:
        text = read_text(file) if file.is_file() else ""
    except (OSError, UsageError) as error:
        raise UnmetNeed(f"its runner's secret file is unreadable: {error}") from None
    values = dotenv_values(stream=io.StringIO(text))
    return {name: value for name, value in values.items() if value and value.strip()}


def _matches(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
