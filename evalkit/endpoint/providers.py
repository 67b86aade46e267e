"""What is known of each hosted provider before any call. To add one, add a record."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Api = Literal["chat", "responses", "anthropic"]
ROUTES: dict[Api, str] = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "anthropic": "/messages",
}


@dataclass(frozen=True, kw_only=True)
class Provider:
    hosts: tuple[str, ...] = ()
    key_variable: str | None = None
    api: Api = "chat"
    """The one that carries all that its models can do."""
    fixed: Mapping[str, float] = field(default_factory=dict)
    """The sampling settings for which it allows one value only."""
    needs_simple_schemas: bool = False


PROVIDERS = {
    "moonshot": Provider(
        hosts=("api.moonshot.ai", "api.moonshot.cn"),
        key_variable="MOONSHOT_API_KEY",
        fixed={"temperature": 1.0, "top_p": 0.95},
        needs_simple_schemas=True,
    ),
    "openai": Provider(hosts=("api.openai.com",), key_variable="OPENAI_API_KEY", api="responses"),
    "anthropic": Provider(
        hosts=("api.anthropic.com",), key_variable="ANTHROPIC_API_KEY", api="anthropic"
    ),
    "gemini": Provider(hosts=("generativelanguage.googleapis.com",), key_variable="GEMINI_API_KEY"),
    "deepseek": Provider(hosts=("api.deepseek.com",), key_variable="DEEPSEEK_API_KEY"),
    "openrouter": Provider(hosts=("openrouter.ai",), key_variable="OPENROUTER_API_KEY"),
}
UNKNOWN = Provider()


def provider_at(host: str | None) -> Provider:
    return next((it for it in PROVIDERS.values() if host in it.hosts), UNKNOWN)
