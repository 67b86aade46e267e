"""The markers of a model's own output format, which a server should have parsed and removed."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple


def _k3(verb: str, channel: str) -> str:
    """Detokenizers put spaces inside these, and a stream may lose the last token."""
    return rf'<\|{verb}\|> ?{channel}(?: role="\w+")?(?: ?<\|sep\|>)?'


# Of Kimi, DeepSeek, Qwen, GLM, MiniMax, Seed, Mistral, Llama, Gemma and gpt-oss.
_CHANNELS = {
    "thought": (
        _k3("open", "think"),
        r"<(?:seed:|mm:)?think>|◁think▷|\[THINK\]|<\|channel>thought",
        r"<\|channel\|>analysis<\|message\|>",
    ),
    "thought_end": (
        _k3("close", "think"),
        r"</(?:seed:|mm:)?think>|◁/think▷|\[/THINK\]|<channel\|>",
    ),
    "reply": (_k3("open", "response"), r"<\|channel\|>final<\|message\|>|assistantfinal"),
    "reply_end": (
        _k3("close", "(?:response|message)"),
        r"<\|(?:end_of_msg|im_end|eot_id|endoftext|return)\|>|<｜end▁of▁sentence｜>|<end_of_turn>",
    ),
    "frame": (_k3("open", "message"), r"<\|end\|>|<\|start\|>assistant|<\|im_start\|>assistant"),
    "call": (
        r'<\|(?:open|close)\|> ?(?:tools|call|argument)|call tool="[\w.-]{1,99}" index="',
        r"<\|tool_call|functions\.[\w.-]{1,99}:\d+ ?\{|to=functions\.|<｜(?:tool▁|DSML｜)",
        r"<(?:\w{1,9}:)?tool_call>\s{0,9}(?:[{\[<]|[\w.-]{1,99}\s{0,9}[<({])",
        r'<function=[\w.-]{1,99}>|<invoke name="|\[TOOL_CALLS\]|<\|python_tag\|>',
    ),
    "fragment": (r"<\|(?:open|close|sep)\|>",),
}
_MARKER = re.compile("|".join(f"(?P<{kind}>{'|'.join(it)})" for kind, it in _CHANNELS.items()))
# Every marker holds one of these, and `in` is a hundred times as fast as the pattern.
_HINTS = ("<", "◁", "THINK]", "[TOOL_CALLS]", "assistantfinal", "call tool=", "functions.")
_SPAN = r"`(?!\s)[^`\n]{1,200}(?<!\s)`"
_FENCE = re.compile(r"^ {0,8}```", re.M)
_INLINE_CODE = re.compile(_SPAN)
_CODE = re.compile(rf"^ {{0,8}}```.*\n(?:(?! {{0,8}}```).*\n)* {{0,8}}```(?!\w)|{_SPAN}", re.M)
_GOES_ON = re.compile(r"[,.;:)](?:\s|$)| [a-z]")
# Some formats have no marker, or the server has removed it as a special token.
_BARE_CALL = re.compile(
    r'"(?:name|tool)": ?"([\w.-]{1,99})",\s{0,20}"(?:arguments|parameters|args|input)": ?[{"]'
    r"|(?:\A\[|```tool_code\s{1,9}(?:print\()?(?:default_api\.)?)([\w.-]{1,99})\("
)


class Parts(NamedTuple):
    thought: str
    reply: str
    """With any markup of a tool call still in it."""


def has_call(text: str) -> bool:
    """Whether the markup of a tool call is in a text, other than as a quotation."""
    return any(marker.lastgroup == "call" for marker in _markers(text))


def ends_in_bare_call(text: str, tools: Collection[str]) -> bool:
    """Whether a text ends with a call of one of these tools, in plain JSON or Python."""
    if not text.rstrip().endswith(("}", "]", ">", "```")):
        return False
    return any((it[1] or it[2]) in tools for it in _BARE_CALL.finditer(text.lstrip()))


def split(text: str) -> Parts | None:
    """Part a text's thought from its reply proper. `None` if it has no marker of a channel."""
    if not (markers := _channel_markers(text)):
        return None
    thought: list[str] = []
    reply: list[str] = []
    inside, start = "", 0
    for marker in [*markers, None]:
        piece, kind = text[start : marker and marker.start()], marker and marker.lastgroup
        if inside == "thought":
            thought.append(piece)
        elif not reply:
            reply = [piece] if piece.strip() else []
        elif inside != "reply_end" or has_call(piece):
            reply.append(piece)
        # The prompt opens the thought, so often only its end is seen.
        if (kind == "thought_end" and inside != "thought") or (kind == "reply" and not inside):
            thought += reply
            reply = []
        if kind and kind not in ("frame", "fragment"):
            inside = kind
        start = marker.end() if marker else start
    return Parts("".join(thought).strip(), "".join(reply).strip())


def _channel_markers(text: str) -> list[re.Match[str]]:
    markers = list(_markers(text))
    ignored = ("call", "fragment") if any(it.lastgroup == "call" for it in markers) else ()
    last_end = max((it.start() for it in markers if it.lastgroup == "thought_end"), default=-1)
    opens_with_marker = bool(_MARKER.match(text.lstrip()))

    def is_mention(marker: re.Match[str]) -> bool:
        """As in "the <think> tag" or "it ends with <|im_end|>, and": a sentence surrounds it."""
        start, end = marker.span()
        if marker.lastgroup == "reply_end" and text[end : end + 1] in ('"', "'", "\\"):
            return True
        if not opens_with_marker and text[start - 1 : start] == " " and _GOES_ON.match(text, end):
            return True
        if marker.lastgroup != "thought" or "|" in marker[0] or start < last_end:
            return False
        return bool(text[max(start - 9, 0) : start].rpartition("\n")[2].strip())

    return [it for it in markers if it.lastgroup not in ignored and not is_mention(it)]


def _markers(text: str) -> Iterator[re.Match[str]]:
    """Those outside code and quotes, where a reply about such formats would have them."""
    if not any(hint in text for hint in _HINTS):
        return
    # A fence that a thought has left open would pair with one in the reply, across the marker.
    quoting = _INLINE_CODE if len(_FENCE.findall(text)) % 2 else _CODE
    spans, code_start, code_end = quoting.finditer(text), 0, 0
    for marker in _MARKER.finditer(text):
        start, end = marker.span()
        while code_end <= start:
            code = next(spans, None)
            code_start, code_end = code.span() if code else (len(text), len(text))
        is_in_quotes = text[start - 1 : start] + text[end : end + 1] in ('""', "''")
        if start < code_start and not is_in_quotes:
            yield marker
