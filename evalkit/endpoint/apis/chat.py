"""Chat Completions."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from evalkit.core.messages import Image, Message, Signed, SignedPart, ToolCall, ToolSpec
from evalkit.endpoint import wire
from evalkit.endpoint.apis import turns
from evalkit.endpoint.stream import ErrorFrame, Frame, ReplyBuilder, Text, Tokens, cleaned, decode
from evalkit.endpoint.wire import Dialect, Encodings, Json, as_json_object, data_url, is_json_object

# Google documents this value for a call that its model did not make.
_NO_SIGNATURE = {
    "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
}
# The blocks that are streamed in fragments, each with the key of its text.
_TEXT_KEYS = {"thinking": "thinking", "reasoning.text": "text", "reasoning.summary": "summary"}
_SIGNED_LISTS = ("reasoning_details", "thinking_blocks", "reasoning_items")


def write_body(
    messages: Sequence[Message],
    tools: Sequence[ToolSpec],
    settings: Json,
    dialect: Dialect,
    memo: Encodings | None,
) -> Json:
    body = {"messages": [it for [it] in wire.encoded(messages, _encode, dialect, memo)], **settings}
    if tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in tools]
    return body


def _encode(message: Message, dialect: Dialect) -> list[Json]:
    content = message.content
    encoded: Json = {
        "role": message.role,
        "content": content if isinstance(content, str) else [_encode_part(p) for p in content],
    }
    if message.role == "tool":
        encoded["tool_call_id"] = message.tool_call_id
    if message.role == "assistant" and (message.reasoning or dialect.reasoning_field):
        # The model degrades silently without its earlier reasoning. Most servers read this key,
        # but some read only the one that they write.
        encoded["reasoning_content"] = message.reasoning
        if dialect.reasoning_field and not dialect.takes_one_reasoning_key:
            encoded[dialect.reasoning_field] = message.reasoning
    if message.tool_calls:
        encoded["tool_calls"] = [_encode_call(call, dialect) for call in message.tool_calls]
        if not message.text.strip():
            del encoded["content"]
        if dialect.needs_signed_calls and not message.signed:
            encoded["tool_calls"][0] |= _NO_SIGNATURE
    if message.signed:
        _sign(encoded, turns.parts_of(message, "chat"))
    return [encoded]


def _sign(encoded: Json, parts: Sequence[SignedPart]) -> None:
    calls = iter(encoded.get("tool_calls", ()))
    for part in parts:
        holder = next(calls, {}) if part.kind == "call" else encoded
        holder |= turns.fields_of(part)


def _encode_part(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}


def _encode_call(call: ToolCall, dialect: Dialect) -> Json:
    arguments = as_json_object(call.arguments) if dialect.needs_json_arguments else call.arguments
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    cached_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None
    thought_signature: Any = None
    provider_specific_fields: Any = None


class _Delta(Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    tool_calls: list[_CallDelta] | None = None
    reasoning_details: Any = None
    thinking_blocks: Any = None
    reasoning_items: Any = None
    extra_content: Any = None
    thought_signature: Any = None
    provider_specific_fields: Any = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    usage: _Usage | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    system_fingerprint: Any = None
    usage: _Usage | None = None
    error: Any = None
    object: Any = None


_DECODER = msgspec.json.Decoder(_Chunk)


@dataclass
class _Call:
    index: int
    id: str = ""
    name: str = ""
    arguments: Text = field(default_factory=Text)
    signatures: Json = field(default_factory=dict)
    may_be_echo: bool = False
    """Whether its first chunk only repeated the call before it, as some servers' last one does."""

    @property
    def is_real(self) -> bool:
        return bool(self.arguments or (self.name and not self.may_be_echo))

    def is_followed_by(self, id: str, name: str, arguments: str) -> bool:
        """Whether a chunk starts another call. Servers may repeat the name, or renew the id."""
        is_new_id = bool(id) and self.id not in ("", id)
        if is_new_id and name and (name != self.name or arguments[:1] in ("", "{")):
            return True
        may_start = bool(name) or (is_new_id and not arguments)
        may_be_whole = self.arguments.last_piece.rstrip().endswith("}")
        return may_start and may_be_whole and is_json_object(str(self.arguments))


class _SignedBlocks:
    """Joins the fragments in which a stream brings each block. A signature ends its block."""

    def __init__(self) -> None:
        self._blocks: list[Json] = []

    def take(self, fragment: Mapping[str, Any]) -> None:
        given = {name: value for name, value in fragment.items() if value is not None}
        key = _TEXT_KEYS.get(str(given.get("type")))
        if not (key and self._is_continued_by(given)):
            self._blocks.append(given)
            return
        block, more = self._blocks[-1], str(given.get(key, ""))
        if not isinstance(text := block.get(key, ""), Text):
            first, text = str(text), Text()
            text.append(first)
        # Some releases of LiteLLM repeat the whole thought beside its signature.
        if not (given.get("signature") and more == str(text)):
            text.append(more)
        block |= given | {key: text}

    def _is_continued_by(self, fragment: Json) -> bool:
        if not self._blocks or self._blocks[-1].get("signature"):
            return False
        return all(self._blocks[-1].get(key) == fragment.get(key) for key in ("type", "index"))

    def whole(self) -> list[Json]:
        return [
            {name: str(it) if isinstance(it, Text) else it for name, it in block.items()}
            for block in self._blocks
        ]


class ChatReply(ReplyBuilder):
    def __init__(self, on_first_output: Callable[[], None] = lambda: None) -> None:
        super().__init__(on_first_output)
        self._content, self._reasoning = Text(), Text()
        self._calls: list[_Call] = []
        self._open_calls: dict[int, _Call] = {}
        self._signed_lists: dict[str, _SignedBlocks] = {}
        self._signatures: Json = {}
        self._is_refusal = False
        self._usage: _Usage | None = None

    def _take(self, frame: Frame) -> None:
        chunk = decode(frame, _DECODER)
        if chunk.error or chunk.object == "error":
            raise ErrorFrame(frame)
        self.fingerprint = chunk.system_fingerprint or self.fingerprint
        # Some servers report usage twice, or in every chunk: the last report is the total.
        self._usage = chunk.usage or self._usage
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        self._usage = chunk.usage or choice.usage or self._usage
        self.finish_reason = choice.finish_reason or self.finish_reason
        if delta := choice.delta or choice.message:
            self._take_delta(delta)
        if self._is_refusal and self.finish_reason == "stop":
            self.finish_reason = "refusal"

    def _take_delta(self, delta: _Delta) -> None:
        if delta.extra_content or delta.thought_signature or delta.provider_specific_fields:
            self._signatures |= _signatures_of(delta)
        if delta.reasoning_details or delta.thinking_blocks or delta.reasoning_items:
            self._take_blocks(delta)
        if delta.refusal:
            self._is_refusal, delta.content = True, delta.refusal
        if delta.reasoning_content:
            self._reasoning.append(delta.reasoning_content)
            self.reasoning_field = "reasoning_content"
        elif delta.reasoning:
            self._reasoning.append(delta.reasoning)
            self.reasoning_field = "reasoning"
        elif not (delta.content or delta.tool_calls):
            return
        self.pieces += 1
        if delta.content:
            self._content.append(delta.content)
        if delta.tool_calls:
            for call in delta.tool_calls:
                self._take_call(call)

    def _take_blocks(self, delta: _Delta) -> None:
        for name in _SIGNED_LISTS:
            if isinstance(given := getattr(delta, name), list) and given:
                blocks = self._signed_lists.setdefault(name, _SignedBlocks())
                for fragment in given:
                    if isinstance(fragment, dict):
                        blocks.take(fragment)
        # A block is output even where no text repeats it.
        self.pieces += not (delta.reasoning_content or delta.reasoning or delta.content)

    def _take_call(self, delta: _CallDelta) -> None:
        function = delta.function or _Function()
        given = function.arguments or ""
        arguments = given if isinstance(given, str) else json.dumps(given)
        call = self._call_for(delta.index or 0, delta.id or "", function.name or "", arguments)
        self._open_calls[call.index] = call
        call.id, call.name = call.id or delta.id or "", function.name or call.name
        call.signatures |= _signatures_of(delta)
        if arguments:
            call.arguments.append(arguments)

    def _call_for(self, index: int, id: str, name: str, arguments: str) -> _Call:
        """Some servers give every call one index, or none, so the index alone does not tell."""
        call = self._open_calls.get(index)
        if call and id and call.id != id:
            call = next((it for it in self._calls if (it.index, it.id) == (index, id)), call)
        if call and not call.is_followed_by(id, name, arguments):
            return call
        may_be_echo = bool(call and name == call.name and id in ("", call.id))
        self._calls.append(_Call(index, may_be_echo=may_be_echo))
        return self._calls[-1]

    def message(self) -> Message:
        made = [call for call in sorted(self._calls, key=lambda call: call.index) if call.is_real]
        calls = tuple(
            ToolCall(call.id or turns.new_call_id(), call.name, cleaned(call.arguments))
            for call in made
        )
        text, reasoning = cleaned(self._content), cleaned(self._reasoning)
        return Message("assistant", text, reasoning, calls, signed=self._signed(made))

    def _signed(self, calls: Sequence[_Call]) -> Signed | None:
        lists = {name: blocks.whole() for name, blocks in self._signed_lists.items()}
        if not (lists or self._signatures or any(call.signatures for call in calls)):
            return None
        of_calls = (turns.signed_part("call", call.signatures) for call in calls)
        return Signed("chat", (turns.signed_part("reasoning", lists | self._signatures), *of_calls))

    @property
    def characters(self) -> int:
        texts = (self._content, self._reasoning, *(call.arguments for call in self._calls))
        return sum(map(len, texts))

    def tokens(self) -> Tokens:
        if (given := self._usage) is None:
            return Tokens()
        cache = given.prompt_tokens_details or _Details()
        reasoning = (given.completion_tokens_details or _Details()).reasoning_tokens
        completion = given.completion_tokens
        if given.total_tokens and given.prompt_tokens and completion is not None:
            # Gemini and others bill the thought, but count it only in the total.
            apart = given.total_tokens - given.prompt_tokens - completion
            if apart > 0 and reasoning in (None, apart):
                completion, reasoning = completion + apart, apart
        cached = given.cached_tokens if cache.cached_tokens is None else cache.cached_tokens
        written = cache.cache_write_tokens or given.cache_creation_input_tokens
        return Tokens(given.prompt_tokens, completion, cached, reasoning, written)


def _signatures_of(holder: _Delta | _CallDelta) -> Json:
    """Gemini's, where Google puts them and where proxies do."""
    fields = {"extra_content": holder.extra_content, "thought_signature": holder.thought_signature}
    if isinstance(others := holder.provider_specific_fields, dict):
        signatures = {name: it for name, it in others.items() if "thought_signature" in name}
        fields["provider_specific_fields"] = signatures
    return {name: value for name, value in fields.items() if value}
