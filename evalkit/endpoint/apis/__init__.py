"""The APIs through which a model is called. Each module writes requests and reads replies.

The rest of the client names settings as Chat Completions does.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from evalkit.core.messages import Message, ToolSpec
from evalkit.endpoint.apis import anthropic, chat, responses
from evalkit.endpoint.providers import Api
from evalkit.endpoint.stream import ReplyBuilder
from evalkit.endpoint.wire import Dialect, Encodings, Json


@dataclass(frozen=True, kw_only=True)
class Codec:
    write_body: Callable[
        [Sequence[Message], Sequence[ToolSpec], Json, Dialect, Encodings | None], Json
    ]
    reply: type[ReplyBuilder]
    cap_field: str
    default_cap: int | None = None
    """For an API that takes no request without a cap."""
    usual: Json = field(default_factory=dict)
    """The settings that every request has."""
    lacks: tuple[str, ...] = ()
    """The settings for which it has no field."""
    fields: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The fields that carry a setting, where they have other names."""
    listing: str = "models"

    def omitted(self, omit: Collection[str]) -> set[str]:
        """The settings that `omit` takes away, whether it names them or their fields."""
        return {*omit, *(name for name, fields in self.fields.items() if {*fields} & {*omit})}


CODECS: dict[Api, Codec] = {
    "chat": Codec(
        write_body=chat.write_body,
        reply=chat.ChatReply,
        cap_field="max_completion_tokens",
        usual={"stream_options": {"include_usage": True}},
    ),
    "responses": Codec(
        write_body=responses.write_body,
        reply=responses.ResponsesReply,
        cap_field="max_output_tokens",
        usual={"include": ["reasoning.encrypted_content"]},
        lacks=("stop",),
        fields={
            "reasoning_effort": ("reasoning",),
            "max_tokens": ("max_output_tokens",),
            "response_format": ("text",),
        },
    ),
    "anthropic": Codec(
        write_body=anthropic.write_body,
        reply=anthropic.AnthropicReply,
        cap_field="max_tokens",
        default_cap=32_000,
        fields={
            "reasoning_effort": ("thinking", "output_config"),
            "response_format": ("output_config",),
            "stop": ("stop_sequences",),
        },
        listing="models?limit=1000",
    ),
}
