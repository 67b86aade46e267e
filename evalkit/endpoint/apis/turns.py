"""An assistant's turn as a series of blocks, and as a message that remembers that series.

Providers check that signed reasoning comes back unchanged and in its place among the text and the
calls. Those are stored only in the message, since a harness may rename a call or shorten a text.
"""

import json
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from evalkit.core.messages import Message, PartKind, Signed, SignedPart, ToolCall
from evalkit.core.text import well_formed
from evalkit.endpoint.providers import Api
from evalkit.endpoint.stream import cleaned
from evalkit.endpoint.wire import Json

_BETWEEN = "\n\n"


@dataclass
class Block:
    kind: PartKind
    text: str = ""
    """Its text, its readable thought or its arguments."""
    fields: Json = field(default_factory=dict)
    """What must go back as it came."""
    id: str = ""
    name: str = ""


def message_of(blocks: Iterable[Block], api: Api) -> Message:
    text, thoughts, calls, parts = "", [], [], []
    for block in blocks:
        said, span = cleaned(block.text), (0, 0)
        if block.kind == "call":
            calls.append(ToolCall(block.id or new_call_id(), block.name, said))
        elif block.kind == "reasoning":
            thoughts.append(said)
        elif said:
            text += _BETWEEN + said if text else said
            span = (len(text) - len(said), len(text))
        else:
            continue
        parts.append(signed_part(block.kind, block.fields, span))
    signed = Signed(api, tuple(parts)) if any(part.fields for part in parts) else None
    reasoning = _BETWEEN.join(filter(None, thoughts))
    return Message("assistant", text, reasoning, tuple(calls), signed=signed)


def blocks_of(message: Message, api: Api) -> list[Block]:
    """The turn as it came. Reasoning from elsewhere is left out, since it has no signature."""
    parts = parts_of(message, api)
    texts, calls = _texts(message.text, parts), iter(message.tool_calls)
    blocks = []
    for part in parts:
        if part.kind == "reasoning" and part.fields:
            blocks.append(Block("reasoning", fields=fields_of(part)))
        elif part.kind == "text":
            blocks.append(Block("text", next(texts, ""), fields_of(part)))
        elif part.kind == "call" and (call := next(calls, None)):
            blocks.append(_block_of(call))
    blocks += [*(Block("text", text) for text in texts), *map(_block_of, calls)]
    # Providers refuse a blank text, and a turn that ends in its reasoning.
    blocks = [block for block in blocks if block.kind != "text" or block.text.strip()]
    while blocks and blocks[-1].kind == "reasoning":
        blocks.pop()
    return blocks


def _texts(text: str, parts: Sequence[SignedPart]) -> Iterator[str]:
    """The text in the pieces in which it came, or whole if it has changed since."""
    spans = [part.span for part in parts if part.kind == "text"]
    is_intact = spans and spans[-1][1] == len(text)
    return iter([text[start:end] for start, end in spans] if is_intact else [text])


def _block_of(call: ToolCall) -> Block:
    return Block("call", call.arguments, id=call.id, name=call.name)


def parts_of(message: Message, api: Api) -> Sequence[SignedPart]:
    return message.signed.parts if message.signed and message.signed.api == api else ()


def signed_part(kind: PartKind, fields: Json, span: tuple[int, int] = (0, 0)) -> SignedPart:
    encoded = well_formed(json.dumps(fields, ensure_ascii=False)) if fields else ""
    return SignedPart(kind, encoded, span)


def fields_of(part: SignedPart) -> Json:
    fields: Json = json.loads(part.fields or "{}")
    return fields


def new_call_id() -> str:
    return f"call_{secrets.token_hex(8)}"
