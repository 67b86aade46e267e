"""OpenAI Responses, without state: each request holds the whole conversation."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from evalkit.core.messages import Image, Message, PartKind, ToolSpec
from evalkit.endpoint.apis import turns
from evalkit.endpoint.apis.turns import Block
from evalkit.endpoint.stream import ErrorFrame, Frame, ReplyBuilder, Text, Tokens, decode
from evalkit.endpoint.wire import Dialect, Encodings, Json, as_json_object, data_url, encoded

_DELTAS: dict[str | None, PartKind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.function_call_arguments.delta": "call",
}
_ENDS = ("response.completed", "response.incomplete", "response.failed")
# By a part of an error's code.
_STATUSES = {"rate_limit": 429, "overloaded": 529, "invalid": 400, "image": 400, "policy": 400}


def write_body(
    messages: Sequence[Message],
    tools: Sequence[ToolSpec],
    settings: Json,
    dialect: Dialect,
    memo: Encodings | None,
) -> Json:
    items = [item for own in encoded(messages, _encode, dialect, memo) for item in own]
    body = {"input": items, "store": False, **settings}
    if tools:
        body["tools"] = list(map(_encode_tool, tools))
    if effort := body.pop("reasoning_effort", None):
        # Without a summary, the stream is silent and the transcript blank while the model thinks.
        summary = {} if dialect.refuses_summaries or effort == "none" else {"summary": "auto"}
        body["reasoning"] = {"effort": effort, **summary, **body.get("reasoning", {})}
    if form := body.pop("response_format", None):
        flat = {"type": form.get("type"), **(form.get("json_schema") or {})}
        body["text"] = {"format": flat, **body.get("text", {})}
    return body


def _encode_tool(tool: ToolSpec) -> Json:
    # Here schemas are strict by default, which would make every optional argument required.
    return {"type": "function", **msgspec.structs.asdict(tool), "strict": False}


def _encode(message: Message, dialect: Dialect) -> Iterator[Json]:
    if message.role == "assistant":
        yield from (_encode_own_item(it, dialect) for it in turns.blocks_of(message, "responses"))
        return
    given = message.content
    content = given if isinstance(given, str) else list(map(_encode_part, given))
    if message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": content}
    else:
        yield {"type": "message", "role": message.role, "content": content}


def _encode_own_item(block: Block, dialect: Dialect) -> Json:
    if block.kind == "reasoning":
        return block.fields
    if block.kind == "text":
        return {"type": "message", "role": "assistant", "content": block.text, **block.fields}
    arguments = as_json_object(block.text) if dialect.needs_json_arguments else block.text
    return {
        "type": "function_call",
        "call_id": block.id,
        "name": block.name,
        "arguments": arguments,
    }


def _encode_part(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    reason: str | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Part(Struct, gc=False, omit_defaults=True):
    type: str
    text: str | None = None
    refusal: str | None = None


class _Item(Struct, gc=False):
    type: str
    id: str | None = None
    content: list[_Part] | None = None
    phase: str | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None


class _Event(Struct, gc=False):
    """An event, or a whole response."""

    type: str | None = None
    delta: Any = None
    item: _Item | None = None
    response: "_Event | None" = None
    status: Any = None
    output: list[_Item] | None = None
    incomplete_details: _Details | None = None
    usage: _Usage | None = None
    error: Any = None
    code: Any = None


_DECODER = msgspec.json.Decoder(_Event)


class ResponsesReply(ReplyBuilder):
    """Deltas show the progress. The reply is made of whole items, since only those are signed."""

    def __init__(self, on_first_output: Callable[[], None] = lambda: None) -> None:
        super().__init__(on_first_output)
        self._deltas: dict[PartKind, Text] = {"reasoning": Text(), "text": Text(), "call": Text()}
        self._items: list[_Item] = []
        self._usage = _Usage()

    def _take(self, frame: Frame) -> None:
        event = decode(frame, _DECODER)
        if kind := _DELTAS.get(event.type):
            if event.delta and isinstance(event.delta, str):
                self._deltas[kind].append(event.delta)
                self.pieces += 1
        elif event.error or event.type == "error":
            raise _error_frame(frame, event.error or {"code": event.code})
        elif event.item and event.type == "response.output_item.added":
            self.pieces += event.item.type != "message"  # A hidden thought shows nothing more.
        elif event.item and event.type == "response.output_item.done":
            self._items.append(event.item)
            self._share_text(event.item)
            self.pieces += bool(event.item.encrypted_content)
        elif event.response and event.type in _ENDS:
            self._end(event.response, event.type.removeprefix("response."))
        elif event.type is None and event.output is not None:
            self._end(event, "completed")

    def _end(self, response: _Event, announced: str) -> None:
        self._usage = response.usage or self._usage
        status = str(response.status or announced) if announced == "completed" else announced
        if response.error or status == "failed":
            error = response.error or {"message": "the response failed"}
            raise _error_frame(json.dumps({"error": error}).encode(), error)
        encrypted = {item.id: item.encrypted_content for item in self._items}
        self._items = response.output or self._items
        for item in self._items:
            item.encrypted_content = encrypted.get(item.id) or item.encrypted_content
            self._share_text(item)
        self.pieces = self.pieces or sum(bool(block.text) for block in self._blocks())
        if status != "completed":
            self.finish_reason = (response.incomplete_details or _Details()).reason or status
        elif any(part.refusal for item in self._items for part in item.content or ()):
            self.finish_reason = "refusal"
        else:
            has_calls = any(item.type == "function_call" for item in self._items)
            self.finish_reason = "tool_calls" if has_calls or self._deltas["call"] else "stop"

    def _share_text(self, item: _Item) -> None:
        if block := _block_of(item):
            self._deltas[block.kind].share(block.text)

    def _blocks(self) -> list[Block]:
        blocks = list(filter(None, map(_block_of, self._items)))
        # A reply that is cut may never bring the item that its last deltas belong to.
        whole = {block.kind for block in blocks if block.text}
        if "text" not in whole:
            blocks.append(Block("text", str(self._deltas["text"])))
        if self._deltas["reasoning"] and not any(it.kind == "reasoning" for it in blocks):
            blocks.insert(0, Block("reasoning", str(self._deltas["reasoning"])))
        return blocks

    def message(self) -> Message:
        return turns.message_of(self._blocks(), "responses")

    @property
    def characters(self) -> int:
        streamed = sum(map(len, self._deltas.values()))
        return streamed or sum(len(block.text) for block in self._blocks())

    def tokens(self) -> Tokens:
        given = self._usage
        cache = given.input_tokens_details or _Details()
        cached, written = cache.cached_tokens, cache.cache_write_tokens
        reasoning = (given.output_tokens_details or _Details()).reasoning_tokens
        return Tokens(given.input_tokens, given.output_tokens, cached, reasoning, written)


def _block_of(item: _Item) -> Block | None:
    if item.type == "function_call":
        given = item.arguments or ""
        arguments = given if isinstance(given, str) else json.dumps(given)
        return Block("call", arguments, id=item.call_id or "", name=item.name or "")
    if item.type == "message":
        texts = [part.text or part.refusal or "" for part in item.content or ()]
        return Block("text", "".join(texts), {"phase": item.phase} if item.phase else {})
    if item.type != "reasoning":
        return None
    thought = "\n\n".join(part.text or "" for part in item.content or item.summary or ())
    fields = {"type": item.type, "id": item.id, "summary": item.summary or []}
    optional = {"content": item.content, "encrypted_content": item.encrypted_content}
    fields |= {name: value for name, value in optional.items() if value}
    return Block("reasoning", thought, msgspec.to_builtins(fields))


def _error_frame(body: Frame, error: Any) -> ErrorFrame:
    code = str(error.get("code") or error.get("type")) if isinstance(error, dict) else ""
    return ErrorFrame(body, next((it for word, it in _STATUSES.items() if word in code), None))
