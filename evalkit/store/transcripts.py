"""`transcripts.jsonl`: each message of each try, once. Images go to `files/`."""

from typing import Literal

import msgspec
from msgspec import Struct, field

from evalkit.core.messages import MODEL_ROLE, Image, Message, Signed, ToolCall, Usage
from evalkit.store.disk import Files

FILE_NAME = "transcripts.jsonl"


class ImageReference(Struct, frozen=True):
    image: str
    media_type: str

    @property
    def file_name(self) -> str:
        """An agent program chooses the type, and must not be able to make it a page."""
        kind = self.media_type.removeprefix("image/")
        return f"{self.image}.{kind if kind in ('png', 'jpeg', 'gif', 'webp', 'bmp') else 'bin'}"


class Entry(Struct, omit_defaults=True, kw_only=True):
    try_id: str = field(name="try")
    conversation: str = MODEL_ROLE
    """The role that was called: the model, or a judge."""
    role: Literal["system", "user", "assistant", "tool", "note"]
    """A note is evalkit's own, such as a call that failed. No model saw it."""
    content: str | tuple[str | ImageReference, ...] = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    signed: Signed | None = None
    usage: Usage | None = None

    @property
    def parts(self) -> tuple[str | ImageReference, ...]:
        return (self.content,) if isinstance(self.content, str) else self.content


_decode = msgspec.json.Decoder(Entry).decode


def entry_of(
    try_id: str, conversation: str, message: Message, usage: Usage | None, files: Files
) -> Entry:
    def stored(part: str | Image) -> str | ImageReference:
        if isinstance(part, str):
            return part
        return ImageReference(files.add(part.data), part.media_type)

    content = message.content
    return Entry(
        try_id=try_id,
        conversation=conversation,
        role=message.role,
        content=content if isinstance(content, str) else tuple(map(stored, content)),
        reasoning=message.reasoning,
        tool_calls=message.tool_calls,
        tool_call_id=message.tool_call_id,
        signed=message.signed,
        usage=usage,
    )


def start_of_entries(try_id: str) -> bytes:
    """How each line of a try's messages begins."""
    return b'{"try":' + msgspec.json.encode(try_id)


def read_entry(line: bytes, try_id: str) -> Entry | None:
    """`None` if the line is damaged."""
    try:
        entry = _decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return entry if entry.try_id == try_id else None


def message_of(entry: Entry, files: Files) -> Message:
    def loaded(part: str | ImageReference) -> str | Image:
        if isinstance(part, str):
            return part
        path = files.find(part.image)
        return Image(part.media_type, path.read_bytes()) if path else "[a lost image]"

    content = entry.content if isinstance(entry.content, str) else tuple(map(loaded, entry.content))
    role = "system" if entry.role == "note" else entry.role
    return Message(
        role, content, entry.reasoning, entry.tool_calls, entry.tool_call_id, entry.signed
    )
