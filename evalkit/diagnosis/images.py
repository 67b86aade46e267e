"""Whether the model sees an image, from a user and from a tool."""

import io
import random
import re
from collections.abc import Callable

from PIL import Image as Pillow

from evalkit.core.messages import Image, Message, ToolCall, ToolSpec
from evalkit.core.text import one_line
from evalkit.diagnosis.findings import OUT_OF_TOKENS, Finding, Verdict, fault, ok, warning
from evalkit.diagnosis.probe import CHANCES, Probe

USER_FIX = (
    "Serve the model with its vision encoder: on vLLM without `--language-model-only` or a "
    "`--limit-mm-per-prompt` of 0, on SGLang with `--enable-multimodal`."
)
TOOL_FIX = "Set `tool_images: user` for the endpoint in evalkit.yaml."
_COLOURS = ("red", "green", "blue", "yellow", "black", "white")
# A blind model guesses five stripes once in 720 tries.
_STRIPES, _STRIPE_WIDTH = 5, 84
_QUESTION = "The picture has five vertical stripes. Name their colours from left to right."
_CAMERA = ToolSpec("take_picture", "Take a picture.", {"type": "object", "properties": {}})


async def check_user_images(probe: Probe) -> Finding:
    return await _show(probe, lambda image: [Message("user", (image, _QUESTION))], [], USER_FIX)


async def check_tool_images(probe: Probe) -> Finding:
    finding = await _show(probe, _as_tool_result, [_CAMERA], TOOL_FIX)
    client = probe.client
    were_refused = client.writer.dialect.moves_tool_images and client.settings.tool_images != "user"
    if finding.verdict is Verdict.OK and were_refused:
        return warning(
            "they are refused in place, so evalkit moves them to a user message", TOOL_FIX
        )
    return finding


def _as_tool_result(image: Image) -> list[Message]:
    call = ToolCall("call_picture", _CAMERA.name, "{}")
    return [
        Message("user", f"Take one picture. {_QUESTION}"),
        Message("assistant", reasoning="I need the picture first.", tool_calls=(call,)),
        Message("tool", ("Here is the picture.", image), tool_call_id=call.id),
    ]


async def _show(
    probe: Probe, conversation: Callable[[Image], list[Message]], tools: list[ToolSpec], fix: str
) -> Finding:
    for _ in range(CHANCES):
        colours = random.sample(_COLOURS, _STRIPES)
        reply = await probe.complete(conversation(_striped(colours)), tools)
        if reply.finish_reason == "length":
            return OUT_OF_TOKENS
        said = reply.message.visible_text
        named = re.findall(rf"\b({'|'.join(_COLOURS)})\b", said.lower())
        if colours in (list(dict.fromkeys(named)), named[-_STRIPES:]):
            return ok("the model names the colours in a picture")
    return fault(f"shown {', '.join(colours)}, the model says {one_line(said, 80)!r}", fix)


def _striped(colours: list[str]) -> Image:
    side = _STRIPE_WIDTH * len(colours)
    picture = Pillow.new("RGB", (side, side))
    for index, colour in enumerate(colours):
        picture.paste(colour, (index * _STRIPE_WIDTH, 0, side, side))
    encoded = io.BytesIO()
    picture.save(encoded, "PNG")
    return Image("image/png", encoded.getvalue())
