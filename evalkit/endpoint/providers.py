"""What is known of each hosted provider before any call. To add one, add a record.

What a provider refuses in so many words is learned from the refusal too, behind any proxy. What it
ignores in silence can be known only from here.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Api = Literal["chat", "responses", "anthropic"]
ROUTES: dict[Api, str] = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "anthropic": "/messages",
}
SERVERS_DEFAULT = "the server's default"
"""The value of a setting that is not sent."""


@dataclass(frozen=True, kw_only=True)
class Rule:
    """What a provider imposes on some of its models."""

    models: str = ""
    """A pattern for the start of their names."""
    api: Api | None = None
    fixed: Mapping[str, float | str] = field(default_factory=dict)
    """The settings that must be left out, each with the value that then holds."""
    ignored: Mapping[str, str] = field(default_factory=dict)
    """The settings that it takes without obeying them, each with the words for the footnote."""
    max_tokens: int | None = None


@dataclass(frozen=True, kw_only=True)
class Provider:
    hosts: tuple[str, ...] = ()
    key_variable: str | None = None
    api: Api = "chat"
    """The one that carries all that its models can do."""
    rules: tuple[Rule, ...] = ()
    chat_cap_field: str = "max_completion_tokens"
    needs_simple_schemas: bool = False
    lacks_json_mode: bool = False
    caches_on_request: bool = False

    def rules_for(self, model: str, api: Api) -> list[Rule]:
        name = model.rpartition("/")[2]  # Proxies put the provider before it.
        return [it for it in self.rules if it.api in (None, api) and re.match(it.models, name)]


_WHILE_THINKING = "ignored while the model thinks"

PROVIDERS = {
    "moonshot": Provider(
        hosts=("api.moonshot.ai", "api.moonshot.cn"),
        key_variable="MOONSHOT_API_KEY",
        rules=(Rule(fixed={"temperature": 1.0, "top_p": 0.95}),),
        needs_simple_schemas=True,
    ),
    "openai": Provider(
        hosts=("api.openai.com",),
        key_variable="OPENAI_API_KEY",
        api="responses",
        rules=(Rule(models=r"gpt-[56]\b(?!.*-pro)", max_tokens=128_000),),
    ),
    "anthropic": Provider(
        hosts=("api.anthropic.com",),
        key_variable="ANTHROPIC_API_KEY",
        api="anthropic",
        rules=(
            Rule(api="chat", ignored={"reasoning_effort": "ignored on this API"}),
            Rule(
                models=r"claude-[a-z]+-(4-[78]|5)\b",
                fixed={"temperature": 1.0, "top_p": SERVERS_DEFAULT},
            ),
            Rule(models=r"claude-[a-z]+-(4-[678]|5)\b", max_tokens=128_000),
        ),
        lacks_json_mode=True,
        caches_on_request=True,
    ),
    "gemini": Provider(
        hosts=("generativelanguage.googleapis.com",),
        key_variable="GEMINI_API_KEY",
        rules=(
            Rule(
                models=r"gemini-3\.([6-9]|5-flash-lite)",
                ignored=dict.fromkeys(("temperature", "top_p"), "ignored"),
            ),
            Rule(models=r"gemini-3\b", max_tokens=65_536),
        ),
    ),
    "deepseek": Provider(
        hosts=("api.deepseek.com",),
        key_variable="DEEPSEEK_API_KEY",
        rules=(
            Rule(ignored={"temperature": _WHILE_THINKING}),
            Rule(models=r"(?!.*flash)", ignored={"top_p": _WHILE_THINKING}),
        ),
        chat_cap_field="max_tokens",  # It ignores the newer name.
    ),
    "openrouter": Provider(hosts=("openrouter.ai",), key_variable="OPENROUTER_API_KEY"),
}
UNKNOWN = Provider()


def provider_at(host: str | None) -> Provider:
    return next((it for it in PROVIDERS.values() if host in it.hosts), UNKNOWN)


def how_to_use(api: Api) -> str:
    return (
        f"Set `api: {api}` for the endpoint in evalkit.yaml, or pass `--api {api}` "
        f"(`--judge-api {api}` for a judge)."
    )
