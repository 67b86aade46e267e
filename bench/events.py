"""A streamed reply in each API, with the fields that real servers send."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]
USAGE = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
ENVELOPE = {"id": "chatcmpl-0123456789abcdef", "created": 1700000000, "model": "kimi-k3.1-pro"}
_TOKENS = {"input_tokens": 20, "output_tokens": 5}


class Block(NamedTuple):
    kind: str
    """`reasoning`, `text` or `call`."""
    piece: str
    times: int = 1
    id: str = "0"


def framed(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def _event(kind: str, **fields: object) -> bytes:
    return framed(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())


def chunk(delta: Json, finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    fields = ENVELOPE | {"object": "chat.completion.chunk", "choices": [choice]}
    return framed(f"data: {json.dumps(fields | ({'usage': USAGE} if finish else {}))}\n\n".encode())


def chat(blocks: Sequence[Block]) -> Iterator[bytes]:
    for kind, piece, times, id in blocks:
        delta: Json = {"content" if kind == "text" else "reasoning_content": piece}
        if kind == "call":
            yield chunk({"tool_calls": [{"index": 0, "id": id, "function": {"name": "bash"}}]})
            delta = {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}
        yield chunk(delta) * times
    yield chunk({}, "tool_calls" if blocks[-1].kind == "call" else "stop")
    yield framed(b"data: [DONE]\n\n")


def responses(blocks: Sequence[Block]) -> Iterator[bytes]:
    """Each text comes again when it ends, when its item does, and when the response does."""
    items: list[Json] = []
    for index, (kind, piece, times, id) in enumerate(blocks):
        whole = piece * times
        item: Json
        filled: Json
        if kind == "call":
            name, filled = "function_call_arguments", {"arguments": whole}
            item = {"type": "function_call", "call_id": id, "name": "bash"}
        elif kind == "text":
            name, filled = "output_text", {"content": [{"type": "output_text", "text": whole}]}
            item = {"type": "message", "role": "assistant"}
        else:
            name = "reasoning_summary_text"
            filled = {"summary": [{"type": "summary_text", "text": whole}]}
            item = {"type": "reasoning", "id": f"rs_{id}", "encrypted_content": id * 40}
        items.append(item | filled)
        yield _event("response.output_item.added", output_index=index, item=item)
        yield _event(f"response.{name}.delta", output_index=index, delta=piece) * times
        yield _event(f"response.{name}.done", output_index=index, text=whole)
        yield _event("response.output_item.done", output_index=index, item=items[-1])
    response = {"status": "completed", "output": items, "usage": _TOKENS}
    yield _event("response.completed", response=response)


def anthropic(blocks: Sequence[Block]) -> Iterator[bytes]:
    yield _event("message_start", message={"type": "message", "usage": _TOKENS})
    for index, (kind, piece, times, id) in enumerate(blocks):
        if kind == "call":
            start = {"type": "tool_use", "id": id, "name": "bash"}
            delta = {"type": "input_json_delta", "partial_json": piece}
        elif kind == "text":
            start, delta = {"type": "text"}, {"type": "text_delta", "text": piece}
        else:
            start, delta = {"type": "thinking"}, {"type": "thinking_delta", "thinking": piece}
        yield _event("content_block_start", index=index, content_block=start)
        yield _event("content_block_delta", index=index, delta=delta) * times
        if kind == "reasoning":
            signature = {"type": "signature_delta", "signature": id * 40}
            yield _event("content_block_delta", index=index, delta=signature)
        yield _event("content_block_stop", index=index)
    reason = "tool_use" if blocks[-1].kind == "call" else "end_turn"
    yield _event("message_delta", delta={"stop_reason": reason}, usage=_TOKENS)
    yield _event("message_stop")


BY_ROUTE = {"completions": chat, "responses": responses, "messages": anthropic}
