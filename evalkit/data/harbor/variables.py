"""`${NAME}` and `${NAME:-default}` in a task's settings. Host values must be allowed by name."""

import os
import re
from collections.abc import Collection, Mapping

from evalkit.core.secrets import CREDENTIAL_NAME, conceal
from evalkit.core.task import JUDGE_URLS

_WHOLE = re.compile(r"\A\$\{([^}:]+)(?::-(.*))?\}\Z")
_EMBEDDED = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_JUDGE_KEY = re.compile(r"\$\{(ANTHROPIC|OPENAI|LITELLM_PROXY)_(API_KEY|AUTH_TOKEN)(:-.*)?\}")


def split_judge_keys(values: Mapping[str, str]) -> tuple[tuple[str, ...], dict[str, str]]:
    """The names that ask for a model provider's key, and the values that the gateway leaves."""
    keys = tuple(name for name, value in values.items() if _JUDGE_KEY.fullmatch(value))
    replaced = (*keys, *JUDGE_URLS) if keys else ()
    return keys, {name: value for name, value in values.items() if name not in replaced}


class HostVariables:
    def __init__(self, allowed: Collection[str]) -> None:
        self._allowed = allowed
        self._lacking: dict[str, str] = {}

    @property
    def unmet(self) -> str:
        """What has been asked for so far and could not be given."""
        return "; ".join(self._lacking.values())

    def expand(
        self, values: Mapping[str, str], *, embedded: bool = False, needs_keys: bool = True
    ) -> dict[str, str]:
        """With `needs_keys`, a key whose default is blank is missed like one that has none."""

        def value_of(reference: re.Match[str]) -> str:
            name, default = reference.groups()
            if (value := self._allowed_value(name)) is not None:
                return value
            if default is None or (needs_keys and not default and self._is_withheld_key(name)):
                self._lack(name)
            return default or ""

        pattern = _EMBEDDED if embedded else _WHOLE
        return {key: pattern.sub(value_of, value) for key, value in values.items()}

    def optional(self, name: str, has_default: bool) -> str | None:
        """For a compose file, where a variable that is not set is blank."""
        if not has_default and self._is_withheld_key(name):
            self._lack(name)
        return self._allowed_value(name)

    def _allowed_value(self, name: str) -> str | None:
        value = os.environ.get(name) if name in self._allowed else None
        if value is not None and CREDENTIAL_NAME.search(name):
            conceal(value)
        return value

    def _is_withheld_key(self, name: str) -> bool:
        return bool(CREDENTIAL_NAME.search(name)) and name not in self._allowed

    def _lack(self, name: str) -> None:
        fix = "set it" if name in self._allowed else f"allow that with `--allow-env {name}`"
        self._lacking[name] = f"it reads the host's variable {name}: {fix}"
